#include "models/weights/sources/hf_loader.h"

#include <string.h>

/* Values pass through a host buffer of about this size. */
enum { STAGING_FLOATS = 1 * MIB };

StoredTensor hf_tensor_stored_shape(const HfTensor *upstream)
{
    StoredTensor shape = {.name = upstream->name, .dimensions = upstream->columns ? 2 : 1};
    shape.shape[upstream->transposed] = upstream->rows;
    shape.shape[!upstream->transposed] = upstream->columns;
    if (upstream->shape) {
        shape.dimensions = upstream->shape[3] ? 4 : 3;
        memcpy(shape.shape, upstream->shape, (size_t)shape.dimensions * sizeof *shape.shape);
    }
    return shape;
}

static const char *shape_text(Pool *pool, const StoredTensor *tensor)
{
    const char *text = "";
    for (int i = 0; i < tensor->dimensions; i++)
        text = pool_format(pool, "%s%s%lld", text, i ? ", " : "", (long long)tensor->shape[i]);
    return text;
}

static bool shape_check(Pool *pool, StoredTensor wanted, const StoredTensor *stored, Error *error)
{
    if (strcmp(shape_text(pool, stored), shape_text(pool, &wanted)) != 0)
        return FAIL_INPUT(error, "%s: %s has the shape [%s], but the config asks for [%s]", stored->path, stored->name,
                          shape_text(pool, stored), shape_text(pool, &wanted));
    return stored->type <= STORED_F16 || FAIL_INPUT(error, "%s: %s is of type %s; use weights in f32, bf16 or f16",
                                                    stored->path, stored->name, stored->type_name);
}

static bool tensors_compare(const StoredTensor *a, const StoredTensor *b, bool *same, Error *error)
{
    Pool pool = {0};
    Range columns = {0, stored_columns(a)};
    int64_t step = max_i64(1, STAGING_FLOATS / 2 / columns.count);
    float *ours = POOL_NEW(&pool, float, step *columns.count);
    float *theirs = POOL_NEW(&pool, float, step *columns.count);
    bool ok = *same = true;
    for (int64_t row = 0; ok && *same && row < stored_rows(a); row += step) {
        Range rows = range_chunk(stored_rows(a), row, step);
        ok = stored_read(a, rows, columns, ours, error) && stored_read(b, rows, columns, theirs, error);
        *same = memcmp(ours, theirs, (size_t)(rows.count * columns.count) * sizeof *ours) == 0;
    }
    pool_free(&pool);
    return ok;
}

/* A head may have been trained in only a few rows, such as those of new tokens, so all are compared. */
static bool copy_check(Pool *pool, const HfTensor *upstream, const StoredTensor *original, const StoredTensor *copy,
                       Error *error)
{
    bool same = false;
    return shape_check(pool, hf_tensor_stored_shape(upstream), original, error) &&
           shape_check(pool, hf_tensor_stored_shape(upstream), copy, error) &&
           tensors_compare(original, copy, &same, error) &&
           (same || FAIL_INPUT(error, "%s: %s differs from %s, though %s", copy->path, copy->name, original->name,
                               strstr(copy->name, "lm_head") ? "the config ties them; set tie_word_embeddings to false"
                                                             : "the model has one tensor for both"));
}

static const StoredTensor *stored_claim(const Schema *schema, const TensorFile *file, const char *name, bool *claimed)
{
    const StoredTensor *stored = tensor_file_find(file, name);
    if (!stored)
        stored = tensor_file_find(file, schema_bare_name(schema, name));
    if (stored)
        claimed[stored - file->tensors] = true;
    return stored;
}

/* Of the tensor that a piece is cut from. A stack's first dimension is its experts. */
static StoredTensor whole_shape(const HfTensor *piece)
{
    if (!piece->experts)
        return hf_tensor_stored_shape(&(HfTensor){.rows = piece->parts[0].rows, .columns = piece->columns});
    return (StoredTensor){.dimensions = 3,
                          .shape = {piece->experts, piece->parts[0].rows / piece->experts, piece->columns}};
}

/* The first copy stands in for an original that is absent. */
static bool copies_claim(Pool *pool, const Schema *schema, const TensorFile *file, const HfTensor *upstream,
                         bool *claimed, const StoredTensor **original, Error *error)
{
    for (int i = 0; i < upstream->tied_names.count; i++) {
        const StoredTensor *copy = stored_claim(schema, file, upstream->tied_names.items[i], claimed);
        if (*original && copy && !copy_check(pool, upstream, *original, copy, error))
            return false;
        *original = *original ? *original : copy;
    }
    return true;
}

void hf_loader_rename(Pool *pool, const Schema *schema, TensorFile *file)
{
    for (int i = 0; i < file->count; i++)
        file->tensors[i].name = schema_canonical_name(pool, schema, file->tensors[i].name);
    tensor_file_sort(file);
}

bool hf_loader_match(Pool *pool, const Schema *schema, const TensorFile *file, const StoredTensor ***stored,
                     Error *error)
{
    bool *claimed = POOL_NEW(pool, bool, file->count);
    *stored = POOL_NEW(pool, const StoredTensor *, schema->count);
    for (int i = 0; i < schema->count; i++) {
        const HfTensor *upstream = &schema->tensors[i];
        const StoredTensor *whole =
            upstream->piece_count ? stored_claim(schema, file, upstream->parts[0].name, claimed) : NULL;
        (*stored)[i] = whole ? whole : stored_claim(schema, file, upstream->name, claimed);
        if (!copies_claim(pool, schema, file, upstream, claimed, &(*stored)[i], error))
            return false;
        if (!(*stored)[i] && i == 0)
            return FAIL_INPUT(error, TENSOR_MISSING "; it has names such as %s", file->path, upstream->name,
                              file->tensors[0].name);
        if (!(*stored)[i])
            return FAIL_INPUT(error, TENSOR_MISSING, file->path, upstream->name);
        if (!shape_check(pool, whole ? whole_shape(upstream) : hf_tensor_stored_shape(upstream), (*stored)[i], error))
            return false;
    }
    for (int i = 0; i < file->count; i++)
        if (!claimed[i] && !schema_ignores(schema, file->tensors[i].name))
            return FAIL_INPUT(error, TENSOR_UNEXPECTED, file->tensors[i].path, file->tensors[i].name);
    return true;
}

void floats_transpose(float *to, int64_t stride, const float *from, int64_t rows, int64_t columns)
{
    enum { BAND = 16 }; /* a cache line of each row of `to` at a time */
    for (int64_t first = 0; first < rows; first += BAND)
        for (int64_t j = 0; j < columns; j++)
            for (int64_t i = first; i < min_i64(rows, first + BAND); i++)
                to[j * stride + i] = from[i * columns + j];
}

/* `rows` and `columns` are ours. `spare` is as large as `values`. */
static bool rectangle_read(const HfTensor *upstream, const StoredTensor *stored, Range rows, Range columns,
                           float *values, float *spare, Error *error)
{
    if (!upstream->columns)
        return stored_read(stored, (Range){0, 1}, rows, values, error);
    int64_t runs = upstream->shape ? upstream->columns / stored_columns(stored) : 1; /* stored rows in one of ours */
    ASSERT(runs == 1 || columns.count == upstream->columns);
    if (!upstream->transposed)
        return stored_read(stored, (Range){rows.first * runs, rows.count * runs},
                           (Range){columns.first, columns.count / runs}, values, error);
    if (!stored_read(stored, columns, rows, spare, error))
        return false;
    floats_transpose(values, columns.count, spare, columns.count, rows.count);
    return true;
}

/* Where our row 0 of a part lies among the rows of what is stored. For a piece it may lie before them. */
static int64_t part_origin(const HfTensor *upstream, const StoredTensor *stored, const char *part)
{
    if (upstream->piece_count)
        return stored->dimensions == 3 || upstream->piece_count == 1 ? 0 : -upstream->first_row;
    int64_t origin = 0;
    for (const ParameterPart *before = upstream->parts; strcmp(before->name, part) != 0; before++)
        origin += before->rows;
    return origin;
}

bool hf_loader_read_slice(const Schema *schema, const StoredTensor *const *stored, Backend *backend, const Slice *slice,
                          Error *error)
{
    Pool pool = {0};
    const char *part = strchr(slice->name, '/') + 1;
    Range holders = schema_tensors_of_part(schema, part);
    int64_t holder_rows = slice->global_rows / holders.count;
    Range columns = {slice->first_column, slice->values.columns};
    int64_t step = min_i64(slice->values.rows, max_i64(1, STAGING_FLOATS / columns.count));
    float *host = POOL_NEW(&pool, float, 2 * step * columns.count);
    bool ok = true;
    for (Range done = {0}; ok && range_end(done) < slice->values.rows;) {
        int64_t row = slice->first_row + range_end(done);
        int64_t index = holders.first + row / holder_rows;
        done = range_chunk(slice->values.rows, range_end(done), min_i64(step, holder_rows - row % holder_rows));
        Range rows = {part_origin(&schema->tensors[index], stored[index], part) + row, done.count};
        ok = rectangle_read(&schema->tensors[index], stored[index], rows, columns, host, host + step * columns.count,
                            error);
        if (ok)
            rows_upload(backend, tensor_slice_rows(slice->values, done), host);
    }
    pool_free(&pool);
    return ok;
}
