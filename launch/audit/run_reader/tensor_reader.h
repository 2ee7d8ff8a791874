/* Reads a checkpoint's full tensors a chunk at a time, whatever parallel layout wrote them. */
#pragma once

#include "launch/audit/run_reader/run_reader.h"

/* Returns one slice, with a shape and no values, for each full tensor of the weights and perhaps of the optimizer's
 * moments. */
SliceList model_full_slices(Pool *pool, const Model *model, bool with_moments);

/* Returns the slices of one group, such as WEIGHTS_GROUP, under the names that they would have in another. */
SliceList slices_regroup(Pool *pool, SliceList slices, const char *from, const char *to);

/* Lists the tensors that a full checkpoint's config and recipe call for. */
MUST_CHECK bool run_checkpoint_list_tensors(Pool *pool, const RunCheckpoint *checkpoint, SliceList *tensors,
                                            Error *error);

enum { TENSOR_CHUNK_FLOATS = 32 * MIB };

/* Iterates over tensors in chunks. A chunk is a host buffer for whole rows of several slices, so that a shard file is
 * not opened again for each slice. */
typedef struct {
    SliceList tensors;
    int next; /* the tensor, and its row, with which the next chunk starts */
    int64_t next_row;
    float *values;
    int64_t capacity;

    /* The rest describes the current chunk. */
    SliceList slices;
    int first;    /* the tensor of its first slice; each further slice is of the next tensor */
    int64_t used; /* how many of the values it takes */
} TensorChunks;

/* A chunk has at most `floats` values, or one row if that is more. */
TensorChunks tensor_chunks_begin(Pool *pool, SliceList tensors, int64_t floats);

/* Moves to the next chunk, whose slices the caller then fills. Returns false at the end. */
bool tensor_chunks_next(TensorChunks *chunks);

/* Checks a listed file's size and SHA-256. Returns what is wrong with it, or NULL. */
const char *run_checkpoint_file_error(Pool *pool, const RunCheckpoint *checkpoint, const CheckpointFile *file);

/* Does the same for all shard files, and returns the first error. Call it before reading them: HDF5 may crash on a
 * damaged file. */
const char *run_checkpoint_shards_error(Pool *pool, const RunCheckpoint *checkpoint);

/* Opens a CPU backend for reading and hashing, which the pool closes. */
MUST_CHECK bool host_backend_open(Pool *pool, int threads, Backend **host, Error *error);
