#include "data/cache/table.h"

#include <errno.h>
#include <hdf5.h>

#include "data/tokenizers/buffer.h"

enum { CHUNK_VALUES = 8 * KIB, PENDING_BYTES = 1 * MIB, CHUNK_BYTES = 64 * KIB, MOST_COLUMNS = 9 };

struct Column {
    Table *table;
    hid_t dataset, host_type;
    int64_t width; /* of a value in memory */
    int64_t stored;
    Buffer pending;
};

struct Table {
    const char *path;
    hid_t file;
    bool is_new;
    int64_t format_version;
    Column columns[MOST_COLUMNS];
    int column_count;
    Error error;
};

static bool damage_report(const Table *table, Error *error)
{
    return FAIL_RUN(error, "cannot read the token cache %s: %s; delete its folder to have it built again", table->path,
                    errno && errno != ENOENT ? strerror(errno) : "it is damaged");
}

static void table_expect(Table *table, bool ok)
{
    if (ok || table->error.kind)
        return;
    if (table->is_new)
        error_set(&table->error, ERROR_FAILED, "cannot write %s: %s; data.cache can name another folder", table->path,
                  errno ? strerror(errno) : "HDF5 failed");
    else
        damage_report(table, &table->error);
}

/* Closing writes buffered values, so it can fail. */
static void table_close(void *object)
{
    Table *table = object;
    for (Column *column = table->columns; column < table->columns + table->column_count; column++) {
        table_expect(table, H5Dclose(column->dataset) >= 0);
        free(column->pending.bytes);
    }
    table_expect(table, table->file < 0 || H5Fclose(table->file) >= 0);
    table->column_count = 0;
    table->file = H5I_INVALID_HID;
}

static Table *table_begin(Pool *pool, const char *path, bool is_new)
{
    /* HDF5's exit handler crashes on a file that it failed to close. */
    H5dont_atexit();
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    H5AC_cache_config_t index_cache = {.version = H5AC__CURR_CACHE_CONFIG_VERSION};
    H5Pget_mdc_config(access, &index_cache);
    index_cache.min_size = index_cache.initial_size = index_cache.max_size = TABLE_MEMORY / 8;
    H5Pset_mdc_config(access, &index_cache);
    H5Pset_cache(access, 0, 101, TABLE_MEMORY / 8, 0.75);
    H5Pset_file_locking(access, false, true);
    /* From this version on the index of chunks has checksums too. */
    H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_V110);
    hid_t creation = H5Pcreate(H5P_FILE_CREATE);
    H5Pset_obj_track_times(creation, false);

    Table *table = POOL_NEW(pool, Table, 1);
    errno = 0;
    *table = (Table){pool_format(pool, "%s", path),
                     is_new ? H5Fcreate(path, H5F_ACC_TRUNC, creation, access) : H5Fopen(path, H5F_ACC_RDONLY, access),
                     is_new};
    table_expect(table, table->file >= 0);
    H5Pclose(creation);
    H5Pclose(access);
    pool_defer(pool, table_close, table);
    int64_t version = TABLE_FORMAT_VERSION;
    table_count(table, "format_version", &version);
    table->format_version = version;
    if (version > TABLE_FORMAT_VERSION)
        error_set(&table->error, ERROR_INPUT,
                  "the token cache %s has format_version %lld, and this MINX reads up to %d; use a newer MINX, or name "
                  "another folder in data.cache",
                  path, (long long)version, TABLE_FORMAT_VERSION);
    return table;
}

Table *table_create(Pool *pool, const char *path)
{
    return table_begin(pool, path, true);
}

Table *table_open(Pool *pool, const char *path)
{
    return table_begin(pool, path, false);
}

int64_t table_format_version(const Table *table)
{
    return table->format_version;
}

void table_count(Table *table, const char *name, int64_t *value)
{
    hid_t scalar = H5Screate(H5S_SCALAR);
    hid_t attribute = table->is_new ? H5Acreate2(table->file, name, H5T_STD_I64LE, scalar, H5P_DEFAULT, H5P_DEFAULT)
                                    : H5Aopen(table->file, name, H5P_DEFAULT);
    hid_t space = H5Aget_space(attribute);
    table_expect(table, H5Sget_simple_extent_npoints(space) == 1 &&
                            (table->is_new ? H5Awrite(attribute, H5T_NATIVE_INT64, value)
                                           : H5Aread(attribute, H5T_NATIVE_INT64, value)) >= 0);
    H5Sclose(space);
    H5Aclose(attribute);
    H5Sclose(scalar);
}

static hid_t dataset_create(const Table *table, const char *name, hid_t type, hsize_t chunk)
{
    hid_t space = H5Screate_simple(1, (hsize_t[]){0}, (hsize_t[]){H5S_UNLIMITED});
    hid_t creation = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_chunk(creation, 1, &chunk);
    H5Pset_fletcher32(creation);
    H5Pset_obj_track_times(creation, false);
    hid_t dataset = H5Dcreate2(table->file, name, type, space, H5P_DEFAULT, creation, H5P_DEFAULT);
    H5Pclose(creation);
    H5Sclose(space);
    return dataset;
}

Column *table_column(Table *table, const char *name, ColumnType type)
{
    const struct {
        hid_t stored, host;
    } types[] = {
        [COLUMN_FLAGS] = {H5T_STD_U8LE, H5T_NATIVE_UINT8}, [COLUMN_SHORT_IDS] = {H5T_STD_U16LE, H5T_NATIVE_INT32},
        [COLUMN_IDS] = {H5T_STD_I32LE, H5T_NATIVE_INT32},  [COLUMN_OFFSETS] = {H5T_STD_I64LE, H5T_NATIVE_INT64},
        [COLUMN_BYTES] = {H5T_STD_U8LE, H5T_NATIVE_UINT8},
    };
    ASSERT(table->column_count < MOST_COLUMNS);
    Column *column = &table->columns[table->column_count++];
    hsize_t chunk = type == COLUMN_BYTES ? CHUNK_BYTES : CHUNK_VALUES;
    hid_t dataset = table->is_new ? dataset_create(table, name, types[type].stored, chunk)
                                  : H5Dopen2(table->file, name, H5P_DEFAULT);
    hid_t space = H5Dget_space(dataset);
    table_expect(table, H5Sget_simple_extent_ndims(space) == 1);
    *column = (Column){table, dataset, types[type].host, (int64_t)H5Tget_size(types[type].host),
                       max_i64(0, H5Sget_simple_extent_npoints(space))};
    H5Sclose(space);
    return column;
}

static bool values_transfer(const Column *column, Range range, void *values)
{
    hsize_t first = (hsize_t)range.first;
    hsize_t count = (hsize_t)range.count;
    hid_t file_space = H5Dget_space(column->dataset);
    hid_t host_space = H5Screate_simple(1, &count, NULL);
    errno = 0;
    bool ok = H5Sselect_hyperslab(file_space, H5S_SELECT_SET, &first, NULL, &count, NULL) >= 0 &&
              (column->table->is_new
                   ? H5Dwrite(column->dataset, column->host_type, host_space, file_space, H5P_DEFAULT, values)
                   : H5Dread(column->dataset, column->host_type, host_space, file_space, H5P_DEFAULT, values)) >= 0;
    H5Sclose(host_space);
    H5Sclose(file_space);
    return ok;
}

static void column_flush(Column *column)
{
    Range range = {column->stored, column->pending.size / column->width};
    table_expect(column->table, H5Dset_extent(column->dataset, (hsize_t[]){(hsize_t)range_end(range)}) >= 0 &&
                                    (!range.count || values_transfer(column, range, column->pending.bytes)));
    column->stored += range.count;
    column->pending.size = 0;
}

bool table_check(const Table *table, Error *error)
{
    if (table->error.kind)
        *error = table->error;
    return !table->error.kind;
}

bool table_finish(Table *table, Error *error)
{
    for (int i = 0; i < table->column_count; i++)
        column_flush(&table->columns[i]);
    table_close(table);
    return table_check(table, error);
}

int64_t column_size(const Column *column)
{
    return column->stored + column->pending.size / column->width;
}

void column_append(Column *column, const void *values, int64_t count)
{
    buffer_append(&column->pending, (Text){(char *)values, count * column->width});
    if (column->pending.size >= PENDING_BYTES)
        column_flush(column);
}

void column_truncate(Column *column, int64_t size)
{
    column->stored = min_i64(column->stored, size);
    column->pending.size = (size - column->stored) * column->width;
}

bool column_read(const Column *column, Range range, void *values, Error *error)
{
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL); /* each thread has its own setting */
    return !range.count || values_transfer(column, range, values) || damage_report(column->table, error);
}

bool tables_allow_threads(void)
{
    hbool_t allowed = false;
    return H5is_library_threadsafe(&allowed) >= 0 && allowed;
}
