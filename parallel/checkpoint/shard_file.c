/* Writes and reads shard files. HDF5 lays a new file out, and plain writes then fill in the values. */
#include "parallel/checkpoint/shard_file.h"

#include <errno.h>
#include <fcntl.h>
#include <hdf5.h>
#include <string.h>
#include <unistd.h>

#include "core/io/file.h"
#include "core/math/finite.h"

/* Values pass between the device and the file through a host buffer of about this size. */
enum { STAGING_FLOATS = 256 * KIB };

/* Each pair is rows, then columns. For a vector HDF5 reads only the first of each. */
typedef struct {
    hsize_t first[2];
    hsize_t count[2];
} Hyperslab;

const char *shard_file_library(void)
{
    return &H5_VERS_INFO[strlen("HDF5 library version: ")];
}

static void identifier_close(void *identifier)
{
    H5Idec_ref(*(hid_t *)identifier);
}

/* Has the pool close an HDF5 object, unless opening it failed. Returns the identifier. */
static hid_t identifier_own(Pool *pool, hid_t identifier)
{
    if (identifier >= 0) {
        hid_t *kept = POOL_NEW(pool, hid_t, 1);
        *kept = identifier;
        pool_defer(pool, identifier_close, kept);
    }
    return identifier;
}

static hid_t file_access_create(Pool *pool)
{
    /* HDF5's exit handler crashes on a file that it failed to close, as on a full disk. */
    H5dont_atexit();
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    hid_t access = identifier_own(pool, H5Pcreate(H5P_FILE_ACCESS));
    /* HDF5 never opens a file for a second write, and many cluster file systems have no locks. */
    H5Pset_file_locking(access, false, true);
    return access;
}

static int slice_dimensions(const Slice *slice)
{
    return slice->is_vector ? 1 : 2;
}

static bool hyperslab_read(hid_t dataset, const Slice *slice, Hyperslab slab, float *host)
{
    Pool pool = {0};
    hid_t file_space = identifier_own(&pool, H5Dget_space(dataset));
    hid_t host_space = identifier_own(&pool, H5Screate_simple(slice_dimensions(slice), slab.count, NULL));
    bool ok = H5Sselect_hyperslab(file_space, H5S_SELECT_SET, slab.first, NULL, slab.count, NULL) >= 0 &&
              H5Dread(dataset, H5T_NATIVE_FLOAT, host_space, file_space, H5P_DEFAULT, host) >= 0;
    pool_free(&pool);
    return ok;
}

void rows_upload(Backend *backend, Tensor rows, float *host)
{
    if (rows.dtype == DTYPE_BF16) {
        for (int64_t i = 0; i < tensor_numel(rows); i++) {
            uint16_t bits = bf16_from_float(host[i]);
            memcpy((uint16_t *)host + i, &bits, sizeof bits);
        }
    }
    int64_t row_bytes = rows.columns * dtype_size(rows.dtype);
    int64_t step = tensor_is_contiguous(rows) ? rows.rows : 1;
    for (int64_t row = 0; row < rows.rows; row += step)
        backend_upload(backend, tensor_slice_rows(rows, (Range){row, step}), (char *)host + row * row_bytes);
    backend_synchronize(backend, STREAM_COMPUTE);
}

void rows_download(Backend *backend, float *host, Tensor rows)
{
    backend_download(backend, host, rows);
    backend_synchronize(backend, STREAM_COMPUTE);
    if (rows.dtype != DTYPE_BF16)
        return;
    /* From the last value back, the upcast overwrites only what it has read. */
    for (int64_t i = tensor_numel(rows) - 1; i >= 0; i--) {
        uint16_t bits = 0;
        memcpy(&bits, (uint16_t *)host + i, sizeof bits);
        host[i] = bf16_to_float(bits);
    }
}

static int64_t staged_rows(Tensor values)
{
    return min_i64(values.rows, max_i64(1, STAGING_FLOATS / max_i64(1, values.columns)));
}

/* Reads `values`, whose first element lies at `corner.first` in the dataset. */
static bool values_read(Backend *backend, hid_t dataset, const Slice *slice, Tensor values, Hyperslab corner)
{
    Pool pool = {0};
    int64_t step = staged_rows(values);
    float *host = POOL_NEW(&pool, float, step *values.columns);
    bool ok = true;
    for (int64_t first = 0; ok && first < values.rows; first += step) {
        Range rows = range_chunk(values.rows, first, step);
        Hyperslab slab = {.first = {corner.first[0] + (hsize_t)first, corner.first[1]},
                          .count = {(hsize_t)rows.count, (hsize_t)values.columns}};
        ok = hyperslab_read(dataset, slice, slab, host);
        if (ok)
            rows_upload(backend, tensor_slice_rows(values, rows), host);
    }
    pool_free(&pool);
    return ok;
}

static bool attribute_write(Pool *pool, hid_t dataset, const char *name, const Slice *slice, const int64_t values[2])
{
    hsize_t count = (hsize_t)slice_dimensions(slice);
    hid_t space = identifier_own(pool, H5Screate_simple(1, &count, NULL));
    hid_t attribute = identifier_own(pool, H5Acreate2(dataset, name, H5T_STD_I64LE, space, H5P_DEFAULT, H5P_DEFAULT));
    return H5Awrite(attribute, H5T_NATIVE_INT64, values) >= 0;
}

/* Reserves one contiguous range of the file for the values, which HDF5 leaves unwritten, and sets its `offset`. */
static bool dataset_create(hid_t file, const Slice *slice, int64_t *offset)
{
    Pool pool = {0};
    Hyperslab slab = {.count = {(hsize_t)slice->values.rows, (hsize_t)slice->values.columns}};
    hid_t space = identifier_own(&pool, H5Screate_simple(slice_dimensions(slice), slab.count, NULL));
    hid_t link = identifier_own(&pool, H5Pcreate(H5P_LINK_CREATE));
    hid_t creation = identifier_own(&pool, H5Pcreate(H5P_DATASET_CREATE));
    H5Pset_create_intermediate_group(link, 1);
    H5Pset_obj_track_times(creation, false); /* the same state gives the same bytes */
    H5Pset_layout(creation, H5D_CONTIGUOUS);
    H5Pset_alloc_time(creation, H5D_ALLOC_TIME_EARLY);
    H5Pset_fill_time(creation, H5D_FILL_TIME_NEVER);
    hid_t dataset = H5Dcreate2(file, slice->name, H5T_IEEE_F32LE, space, link, creation, H5P_DEFAULT);
    bool ok = dataset >= 0 &&
              attribute_write(&pool, dataset, "offset", slice, (int64_t[]){slice->first_row, slice->first_column}) &&
              attribute_write(&pool, dataset, "shape", slice, (int64_t[]){slice->global_rows, slice->global_columns});
    haddr_t address = ok ? H5Dget_offset(dataset) : HADDR_UNDEF;
    *offset = (int64_t)address;
    pool_free(&pool);
    bool closed = dataset >= 0 && H5Dclose(dataset) >= 0;
    bool has_storage = address != HADDR_UNDEF || !tensor_numel(slice->values);
    return ok && closed && has_storage;
}

static bool write_fail(const char *path, Error *error)
{
    return FAIL_RUN(error, "cannot write %s: %s", path, errno ? strerror(errno) : "HDF5 failed");
}

bool shard_file_create(Pool *pool, const char *path, SliceList slices, ShardFile *file, Error *error)
{
    *file = (ShardFile){path, POOL_NEW(pool, int64_t, slices.count)};
    Pool handles = {0};
    hid_t access = file_access_create(&handles);
    errno = 0;
    hid_t created = H5Fcreate(path, H5F_ACC_TRUNC, H5P_DEFAULT, access);
    bool ok = created >= 0;
    for (int i = 0; ok && i < slices.count; i++)
        ok = dataset_create(created, &slices.items[i], &file->offsets[i]);
    bool closed = created >= 0 && H5Fclose(created) >= 0;
    ok = (ok && closed) || write_fail(path, error);
    pool_free(&handles);
    return ok;
}

/* The arguments of shard_file_write_values, with the open file. */
typedef struct {
    const ShardFile *file;
    int descriptor;
    Backend *backend;
    SliceList slices;
    Error *error;
} ValueWriter;

/* The file's floats are little-endian, as on every host that MINX supports. */
static bool floats_write(const ValueWriter *writer, const Slice *slice, const float *values, int64_t count,
                         int64_t offset)
{
    if (!floats_are_finite(values, count))
        return FAIL_RUN(writer->error, "%s holds values that are not finite; the learning rate may be too high",
                        slice->name);
    return descriptor_write_at(writer->descriptor, values, count * (int64_t)sizeof *values, offset) ||
           write_fail(writer->file->path, writer->error);
}

static bool rows_fetch(const ValueWriter *writer, const Slice *slice, Range rows, float *host)
{
    if (writer->slices.produce)
        return writer->slices.produce(writer->slices.context, slice, rows, host, writer->error);
    rows_download(writer->backend, host, tensor_slice_rows(slice->values, rows));
    return true;
}

static bool slice_write(const ValueWriter *writer, const Slice *slice, int64_t offset)
{
    Tensor values = slice->values;
    if (!writer->backend && !writer->slices.produce)
        return floats_write(writer, slice, values.data, tensor_numel(values), offset);
    Pool pool = {0};
    int64_t step = staged_rows(values);
    float *host = POOL_NEW(&pool, float, step *values.columns);
    bool ok = true;
    for (int64_t first = 0; ok && first < values.rows; first += step) {
        Range rows = range_chunk(values.rows, first, step);
        ok = rows_fetch(writer, slice, rows, host) &&
             floats_write(writer, slice, host, rows.count * values.columns,
                          offset + first * values.columns * (int64_t)sizeof *host);
    }
    pool_free(&pool);
    return ok;
}

bool shard_file_write_values(const ShardFile *file, Backend *backend, SliceList slices, Error *error)
{
    ValueWriter writer = {.file = file,
                          .descriptor = open(file->path, O_WRONLY | O_CLOEXEC),
                          .backend = backend,
                          .slices = slices,
                          .error = error};
    if (writer.descriptor < 0)
        return write_fail(file->path, error);
    bool ok = true;
    for (int i = 0; ok && i < slices.count; i++)
        ok = slice_write(&writer, &slices.items[i], file->offsets[i]);
    /* A network file system may report a full disk only on syncing or closing. */
    ok = ok && (fsync(writer.descriptor) == 0 || errno == EINVAL || write_fail(file->path, error));
    bool closed = close(writer.descriptor) == 0;
    return ok && (closed || write_fail(file->path, error));
}

static bool attribute_read(Pool *pool, hid_t dataset, const char *name, const Slice *slice, int64_t values[2])
{
    hid_t attribute = identifier_own(pool, H5Aopen(dataset, name, H5P_DEFAULT));
    hid_t space = identifier_own(pool, H5Aget_space(attribute));
    return H5Sget_simple_extent_npoints(space) == slice_dimensions(slice) &&
           H5Aread(attribute, H5T_NATIVE_INT64, values) >= 0;
}

/* Sets the shape of the slice that a dataset holds, and its place in the global tensor. */
static bool dataset_describe(Pool *pool, hid_t dataset, Slice *stored, Error *error)
{
    int64_t offset[2] = {0, 0};
    int64_t shape[2] = {1, 1};
    hsize_t count[2] = {1, 1};
    hid_t space = identifier_own(pool, H5Dget_space(dataset));
    int dimensions = H5Sget_simple_extent_ndims(space);
    stored->is_vector = dimensions == 1;
    if (dimensions != slice_dimensions(stored) || H5Sget_simple_extent_dims(space, count, NULL) < 0 ||
        !attribute_read(pool, dataset, "offset", stored, offset) ||
        !attribute_read(pool, dataset, "shape", stored, shape))
        return FAIL_INPUT(error, "lacks its offset or shape, or is neither a vector nor a matrix");
    for (int i = 0; i < 2; i++)
        if (offset[i] < 0 || offset[i] > shape[i] || count[i] > (hsize_t)(shape[i] - offset[i]))
            return FAIL_INPUT(error, "reaches outside its own shape");
    stored->values = tensor_shape(DTYPE_F32, (int64_t)count[0], (int64_t)count[1]);
    stored->first_row = offset[0];
    stored->first_column = offset[1];
    stored->global_rows = shape[0];
    stored->global_columns = shape[1];
    return true;
}

static bool shapes_match(const Slice *stored, const Slice *wanted, Error *error)
{
    if (stored->is_vector != wanted->is_vector)
        return FAIL_INPUT(error, "has another number of dimensions than the model needs");
    return (stored->global_rows == wanted->global_rows && stored->global_columns == wanted->global_columns) ||
           FAIL_INPUT(error, "is %lld x %lld, but the model needs %lld x %lld", (long long)stored->global_rows,
                      (long long)stored->global_columns, (long long)wanted->global_rows,
                      (long long)wanted->global_columns);
}

static herr_t external_link_refuse(const char *parent_file, const char *parent_group, const char *file,
                                   const char *object, unsigned *flags, hid_t access, void *context)
{
    return -1;
}

/* HDF5 can keep a dataset's values in other files, which no digest covers. */
static bool dataset_is_inside(Pool *pool, hid_t dataset)
{
    hid_t creation = identifier_own(pool, H5Dget_create_plist(dataset));
    return H5Pget_layout(creation) != H5D_VIRTUAL && H5Pget_external_count(creation) == 0;
}

static bool slice_read(Pool *pool, Backend *backend, hid_t file, const Slice *slice, int64_t *filled, Error *error)
{
    hid_t access = identifier_own(pool, H5Pcreate(H5P_DATASET_ACCESS));
    H5Pset_elink_cb(access, external_link_refuse, NULL);
    if (H5Lexists(file, slice->name, access) <= 0)
        return true;
    hid_t dataset = identifier_own(pool, H5Dopen2(file, slice->name, access));
    if (!dataset_is_inside(pool, dataset))
        return FAIL_INPUT(error, "does not lie in that file");
    Slice stored = {0};
    if (!dataset_describe(pool, dataset, &stored, error) || !shapes_match(&stored, slice, error))
        return false;
    Range rows = range_intersect(slice_rows(&stored), slice_rows(slice));
    Range columns = range_intersect(slice_columns(&stored), slice_columns(slice));
    if (!rows.count || !columns.count)
        return true;

    Tensor values = slice_view(slice, rows, columns);
    Hyperslab corner = {
        .first = {(hsize_t)(rows.first - stored.first_row), (hsize_t)(columns.first - stored.first_column)}};
    *filled += tensor_numel(values);
    return values_read(backend, dataset, slice, values, corner) || FAIL_INPUT(error, "cannot be read");
}

static bool file_open(Pool *pool, const char *path, hid_t *file, Error *error)
{
    *file = identifier_own(pool, H5Fopen(path, H5F_ACC_RDONLY, file_access_create(pool)));
    return *file >= 0 || FAIL_INPUT(error, "cannot open %s as an HDF5 file", path);
}

bool shard_file_read(Backend *backend, const char *path, SliceList slices, int64_t *filled, Error *error)
{
    Pool pool = {0};
    hid_t file = H5I_INVALID_HID;
    bool ok = file_open(&pool, path, &file, error);
    for (int i = 0; ok && i < slices.count; i++) {
        Pool handles = {0};
        ok = slice_read(&handles, backend, file, &slices.items[i], &filled[i], error);
        if (!ok)
            error_prefix(error, "%s: %s ", path, slices.items[i].name);
        pool_free(&handles);
    }
    pool_free(&pool);
    return ok;
}

typedef struct {
    Pool *pool;
    const char *path;
    SliceList *slices;
    int64_t unvisited; /* links in the groups so far; HDF5 enters a group that has two names only by the first */
    Error *error;
} SliceLister;

static bool group_count_links(SliceLister *lister, hid_t group)
{
    H5G_info_t info = {0};
    bool ok = H5Gget_info(group, &info) >= 0;
    lister->unvisited += (int64_t)info.nlinks;
    return ok || FAIL_INPUT(lister->error, "cannot be read");
}

static bool object_list(Pool *handles, SliceLister *lister, hid_t root, const char *name)
{
    hid_t object = identifier_own(handles, H5Oopen(root, name, H5P_DEFAULT));
    if (H5Iget_type(object) == H5I_GROUP)
        return group_count_links(lister, object);
    Slice slice = {.name = pool_format(lister->pool, "%s", name)};
    if (!dataset_describe(handles, object, &slice, lister->error))
        return false;
    POOL_APPEND(lister->pool, lister->slices->items, lister->slices->count, slice);
    return true;
}

/* Returns 0 to go on, and 1 after setting the error. */
static herr_t link_visit(hid_t root, const char *name, const H5L_info_t *link, void *context)
{
    SliceLister *lister = context;
    Pool handles = {0};
    lister->unvisited--;
    bool ok = link->type == H5L_TYPE_HARD ? object_list(&handles, lister, root, name)
                                          : FAIL_INPUT(lister->error, "is a link, and not a slice");
    if (!ok)
        error_prefix(lister->error, "%s: %s ", lister->path, name);
    pool_free(&handles);
    return !ok;
}

bool shard_file_list(Pool *pool, const char *path, SliceList *slices, Error *error)
{
    *slices = (SliceList){0};
    SliceLister lister = {.pool = pool, .path = path, .slices = slices, .error = error};
    Pool handles = {0};
    hid_t file = H5I_INVALID_HID;
    bool ok = file_open(&handles, path, &file, error);
    if (ok) {
        herr_t status =
            group_count_links(&lister, file) ? H5Lvisit(file, H5_INDEX_NAME, H5_ITER_NATIVE, link_visit, &lister) : -1;
        if (status < 0 || (status == 0 && lister.unvisited))
            error_set(error, ERROR_INPUT, "%s has a group that cannot be read, or that has two names", path);
        ok = status == 0 && !lister.unvisited;
    }
    pool_free(&handles);
    return ok;
}
