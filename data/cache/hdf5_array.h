/* HDF5 as a table uses it: a file of one-dimensional arrays that can grow, with integer attributes. A handle is
 * negative where a call has failed, and every call on such a handle fails too. */
#pragma once

#include <hdf5.h>

#include "data/cache/table.h"

hid_t hdf5_file_open(TableFile file, bool is_new);

/* Creates and writes the attribute, or reads it. */
MUST_CHECK bool hdf5_attribute_transfer(hid_t file, const char *name, bool writes, int64_t *value);

typedef struct {
    hid_t dataset, host_type;
    int64_t width; /* the bytes of one value in memory */
} Hdf5Array;

Hdf5Array hdf5_array_open(hid_t file, const char *name, ColumnType type, bool is_new);

/* Returns the number of values, or a negative number if the HDF5 dataset is not one-dimensional. */
int64_t hdf5_array_size(Hdf5Array array);

/* Writes the values, and makes the array end with them. */
MUST_CHECK bool hdf5_array_write(Hdf5Array array, Range range, const void *values);

/* Any thread may call this, if HDF5 allows threads. */
MUST_CHECK bool hdf5_array_read(Hdf5Array array, Range range, void *values);
