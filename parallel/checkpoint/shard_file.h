/* One rank's HDF5 file: rectangles of globally named tensors, each with its offset and the whole tensor's shape. */
#pragma once

#include "core/memory/pool.h"
#include "kernels/backend.h"

typedef struct {
    const char *name; /* such as "weights/model.norm.weight" */
    Tensor values;    /* dense floats, or to be read into, bf16 too */
    int64_t first_row, first_column;
    int64_t global_rows, global_columns;
    bool is_vector; /* one column here, one dimension in the file */
} Slice;

typedef struct {
    Slice *items;
    int count;
    /* If set, slices that are written hold no values, and this gives them a few rows at a time. */
    bool (*produce)(void *context, const Slice *slice, Range rows, float *values, Error *error);
    void *context;
} SliceList;

/* Dense floats on the host go into rows on the device. If those are of bf16, the floats are narrowed in place. */
void rows_upload(Backend *backend, Tensor rows, float *host);

/* The HDF5 that MINX was built with. */
const char *shard_file_library(void);

/* A file that has its structure and awaits its values. */
typedef struct {
    const char *path;
    int64_t *offsets; /* of each slice's first byte */
} ShardFile;

MUST_CHECK bool shard_file_create(Pool *pool, const char *path, SliceList slices, ShardFile *file, Error *error);

/* Writes the values of those slices, from `backend`'s memory or with NULL the host's, and syncs them. It calls no HDF5,
 * which allows one thread at a time at best, so a slow disk holds up nobody who is reading tokens. */
MUST_CHECK bool shard_file_write_values(const ShardFile *file, Backend *backend, SliceList slices, Error *error);

/* Fills whatever part of each slice the file holds, and adds the number of elements to filled[slice]. */
MUST_CHECK bool shard_file_read(Backend *backend, const char *path, SliceList slices, int64_t *filled, Error *error);
