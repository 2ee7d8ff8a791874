/* The calls into the HDF5 library for token caches. The files carry no times, so equal data gives equal bytes. */
#include "data/cache/hdf5_array.h"

#include <errno.h>

enum { CHUNK_VALUES = 8 * KIB, CHUNK_BYTES = 16 * KIB };

hid_t hdf5_file_open(TableFile file, bool is_new)
{
    /* HDF5's exit handler crashes on a file that it failed to close. */
    H5dont_atexit();
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    /* The default driver insists on a file's real name. */
    if (file.is_temporary)
        H5Pset_fapl_stdio(access);
    H5AC_cache_config_t index_cache = {.version = H5AC__CURR_CACHE_CONFIG_VERSION};
    H5Pget_mdc_config(access, &index_cache);
    index_cache.max_size = TABLE_MEMORY / 8;
    index_cache.min_size = index_cache.max_size;
    index_cache.initial_size = index_cache.max_size;
    H5Pset_mdc_config(access, &index_cache);
    /* Without a cache of chunks, HDF5 reads only the values that are asked for, but leaks one whose write fails. */
    H5Pset_cache(access, 0, 101, is_new ? TABLE_MEMORY / 8 : 0, 0.75);
    H5Pset_file_locking(access, false, true);
    /* From this version on, all of HDF5's own structures have checksums, so it follows no damaged one. */
    H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_V110);
    hid_t creation = H5Pcreate(H5P_FILE_CREATE);
    H5Pset_obj_track_times(creation, false);
    errno = 0;
    hid_t opened =
        is_new ? H5Fcreate(file.path, H5F_ACC_TRUNC, creation, access) : H5Fopen(file.path, H5F_ACC_RDONLY, access);
    H5Pclose(creation);
    H5Pclose(access);
    return opened;
}

bool hdf5_attribute_transfer(hid_t file, const char *name, bool writes, int64_t *value)
{
    hid_t scalar = H5Screate(H5S_SCALAR);
    hid_t attribute = writes ? H5Acreate2(file, name, H5T_STD_I64LE, scalar, H5P_DEFAULT, H5P_DEFAULT)
                             : H5Aopen(file, name, H5P_DEFAULT);
    hid_t space = H5Aget_space(attribute);
    bool ok = H5Sget_simple_extent_npoints(space) == 1;
    if (writes)
        ok = ok && H5Awrite(attribute, H5T_NATIVE_INT64, value) >= 0;
    else
        ok = ok && H5Aread(attribute, H5T_NATIVE_INT64, value) >= 0;
    H5Sclose(space);
    H5Aclose(attribute);
    H5Sclose(scalar);
    return ok;
}

static hid_t dataset_create(hid_t file, const char *name, hid_t type, hsize_t chunk)
{
    hid_t space = H5Screate_simple(1, (hsize_t[]){0}, (hsize_t[]){H5S_UNLIMITED});
    hid_t creation = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_chunk(creation, 1, &chunk);
    H5Pset_obj_track_times(creation, false);
    hid_t dataset = H5Dcreate2(file, name, type, space, H5P_DEFAULT, creation, H5P_DEFAULT);
    H5Pclose(creation);
    H5Sclose(space);
    return dataset;
}

Hdf5Array hdf5_array_open(hid_t file, const char *name, ColumnType type, bool is_new)
{
    const struct {
        hid_t stored, host;
    } types[] = {
        [COLUMN_TYPE_BOOL] = {H5T_STD_U8LE, H5T_NATIVE_UINT8},
        [COLUMN_TYPE_UINT16] = {H5T_STD_U16LE, H5T_NATIVE_INT32},
        [COLUMN_TYPE_INT32] = {H5T_STD_I32LE, H5T_NATIVE_INT32},
        [COLUMN_TYPE_INT64] = {H5T_STD_I64LE, H5T_NATIVE_INT64},
        [COLUMN_TYPE_BYTES] = {H5T_STD_U8LE, H5T_NATIVE_UINT8},
    };
    hsize_t chunk = type == COLUMN_TYPE_BYTES ? CHUNK_BYTES : CHUNK_VALUES;
    hid_t dataset = is_new ? dataset_create(file, name, types[type].stored, chunk) : H5Dopen2(file, name, H5P_DEFAULT);
    return (Hdf5Array){dataset, types[type].host, (int64_t)H5Tget_size(types[type].host)};
}

int64_t hdf5_array_size(Hdf5Array array)
{
    hid_t space = H5Dget_space(array.dataset);
    int64_t size = H5Sget_simple_extent_ndims(space) == 1 ? H5Sget_simple_extent_npoints(space) : -1;
    H5Sclose(space);
    return size;
}

static bool values_transfer(Hdf5Array array, Range range, bool writes, void *values)
{
    hsize_t first = (hsize_t)range.first;
    hsize_t count = (hsize_t)range.count;
    hid_t file_space = H5Dget_space(array.dataset);
    hid_t host_space = H5Screate_simple(1, &count, NULL);
    bool ok = H5Sselect_hyperslab(file_space, H5S_SELECT_SET, &first, NULL, &count, NULL) >= 0;
    if (writes)
        ok = ok && H5Dwrite(array.dataset, array.host_type, host_space, file_space, H5P_DEFAULT, values) >= 0;
    else
        ok = ok && H5Dread(array.dataset, array.host_type, host_space, file_space, H5P_DEFAULT, values) >= 0;
    H5Sclose(host_space);
    H5Sclose(file_space);
    return ok;
}

bool hdf5_array_write(Hdf5Array array, Range range, const void *values)
{
    errno = 0;
    return H5Dset_extent(array.dataset, (hsize_t[]){(hsize_t)range_end(range)}) >= 0 &&
           (!range.count || values_transfer(array, range, true, (void *)values));
}

bool hdf5_array_read(Hdf5Array array, Range range, void *values)
{
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL); /* each thread has its own setting */
    errno = 0;
    return !range.count || values_transfer(array, range, false, values);
}

bool tables_allow_threads(void)
{
    hbool_t allowed = false;
    return H5is_library_threadsafe(&allowed) >= 0 && allowed;
}
