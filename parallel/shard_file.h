/* One rank's HDF5 file: rectangles of globally named tensors, each with its offset and the whole tensor's shape. */
#pragma once

#include "kernels/backend.h"

typedef struct {
    const char *name; /* such as "weights/model.norm.weight" */
    Tensor values;    /* dense floats, or to be read into, bf16 too */
    int64_t first_row, first_column;
    int64_t whole_rows, whole_columns;
    bool is_vector; /* one column here, one dimension in the file */
} Slice;

typedef struct {
    Slice *items;
    int count;
} SliceList;

/* The HDF5 that MINX was built with. */
const char *shard_file_library(void);

/* Creates the file and syncs it. */
MUST_CHECK bool shard_file_write(Backend *backend, const char *path, SliceList slices, Error *error);

/* Fills whatever part of each slice the file holds, and adds the number of elements to filled[slice]. */
MUST_CHECK bool shard_file_read(Backend *backend, const char *path, SliceList slices, int64_t *filled, Error *error);
