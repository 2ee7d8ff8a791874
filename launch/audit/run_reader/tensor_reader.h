/* A checkpoint's whole tensors, read a portion at a time, whatever layout wrote them. */
#pragma once

#include "launch/audit/run_reader/run_reader.h"

/* With their shapes and no values. */
SliceList model_full_slices(Pool *pool, const Model *model, bool with_moments);

/* Those that a whole checkpoint's config calls for. */
MUST_CHECK bool run_checkpoint_list_tensors(Pool *pool, const RunCheckpoint *saved, SliceList *tensors, Error *error);

enum { TENSOR_CHUNK_FLOATS = 32 * MIB };

/* Room on the host for whole rows of several slices, so that a checkpoint of many files is not opened again for each.
 */
typedef struct {
    SliceList tensors;
    int next;
    int64_t next_row;
    float *values;
    int64_t capacity;

    /* Of the present portion. */
    SliceList slices;
    int first;    /* the tensor of its first slice; each further slice is of the next */
    int64_t used; /* of the values */
} TensorChunks;

/* A portion has at most `floats` values, or else one row. */
TensorChunks tensor_chunks_begin(Pool *pool, SliceList tensors, int64_t floats);

/* Moves to the next portion, whose slices the caller fills. False at the end. */
bool tensor_chunks_next(TensorChunks *portions);

/* What is wrong with one of the files that a manifest lists, or NULL. */
const char *run_checkpoint_file_error(Pool *pool, const RunCheckpoint *saved, const CheckpointFile *file);

/* The same for the first of its tensors' files that has a fault. HDF5 may crash on a damaged one. */
const char *run_checkpoint_shards_error(Pool *pool, const RunCheckpoint *saved);

/* A back end for reading and hashing, which the pool closes. */
MUST_CHECK bool host_backend_open(Pool *pool, int threads, Backend **host, Error *error);
