/* One rank's file of a distributed checkpoint. It is an HDF5 file of slices, each with its offset in the global tensor
 * and that tensor's shape, so that another layout can pick out the parts that it needs. */
#pragma once

#include "core/memory/pool.h"
#include "kernels/backend.h"

/* A rectangle of a named global tensor, like Megatron's ShardedTensor. */
typedef struct {
    const char *name; /* such as "weights/model.norm.weight" */
    Tensor values;    /* contiguous f32, or on a device bf16; files and host copies hold f32 */
    int64_t first_row, first_column;
    int64_t global_rows, global_columns;
    bool is_vector; /* it has one column here, and one dimension in the file */
} Slice;

typedef struct {
    Slice *items;
    int count;
    /* If this is set, slices that are written hold no values, and it produces them a few rows at a time. */
    bool (*produce)(void *context, const Slice *slice, Range rows, float *values, Error *error);
    void *context;
} SliceList;

/* These return the rows and the columns of the global tensor that a slice covers. */
static inline Range slice_rows(const Slice *slice)
{
    return (Range){slice->first_row, slice->values.rows};
}

static inline Range slice_columns(const Slice *slice)
{
    return (Range){slice->first_column, slice->values.columns};
}

/* Returns the slice's values at these rows and columns of the global tensor. */
static inline Tensor slice_view(const Slice *slice, Range rows, Range columns)
{
    Tensor values = tensor_slice_rows(slice->values, (Range){rows.first - slice->first_row, rows.count});
    return tensor_slice_columns(values, (Range){columns.first - slice->first_column, columns.count});
}

/* Copies contiguous floats from the host into rows on the device. For bf16 rows it downcasts `host` in place first. */
void rows_upload(Backend *backend, Tensor rows, float *host);

/* Copies contiguous rows on the device to floats on the host, and waits for them. */
void rows_download(Backend *backend, float *host, Tensor rows);

/* Returns the version of the HDF5 that MINX was built with. */
const char *shard_file_library(void);

/* A file that has its HDF5 structure, and awaits its values. */
typedef struct {
    const char *path;
    int64_t *offsets; /* where each slice's values begin in the file */
} ShardFile;

MUST_CHECK bool shard_file_create(Pool *pool, const char *path, SliceList slices, ShardFile *file, Error *error);

/* Writes the values of those slices, from `backend`'s memory or with NULL the host's, and syncs them. It calls no HDF5,
 * which allows one thread at a time at best, so a slow disk does not hold up the data loader. */
MUST_CHECK bool shard_file_write_values(const ShardFile *file, Backend *backend, SliceList slices, Error *error);

/* Fills whatever part of each slice the file holds, and adds the number of elements to filled[slice]. */
MUST_CHECK bool shard_file_read(Backend *backend, const char *path, SliceList slices, int64_t *filled, Error *error);

/* Lists the names and shapes of the file's slices. It refuses anything else in the file, such as a link by which
 * another reader would find more. */
MUST_CHECK bool shard_file_list(Pool *pool, const char *path, SliceList *slices, Error *error);
