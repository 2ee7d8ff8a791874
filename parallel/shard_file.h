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
    /* If set, slices that are written hold no values, and this gives them a few rows at a time. */
    bool (*produce)(void *context, const Slice *slice, Range rows, float *values, Error *error);
    void *context;
} SliceList;

/* Dense floats on the host go into rows on the device. If those are of bf16, the floats are narrowed in place. */
void rows_upload(Backend *backend, Tensor rows, float *host);

/* The HDF5 that MINX was built with. */
const char *shard_file_library(void);

/* Creates the file and syncs it. */
MUST_CHECK bool shard_file_write(Backend *backend, const char *path, SliceList slices, Error *error);

/* Fills whatever part of each slice the file holds, and adds the number of elements to filled[slice]. */
MUST_CHECK bool shard_file_read(Backend *backend, const char *path, SliceList slices, int64_t *filled, Error *error);
