/* Maps between transformers' tensors and ours, and reads slices through that map. */
#include "models/weights/sources/hf_loader.h"

#include <string.h>

/* Values pass through a host buffer of about this size. */
enum { STAGING_FLOATS = 1 * MIB };

StoredTensor hf_tensor_stored_shape(const HfTensor *hf)
{
    StoredTensor shape = {.name = hf->name, .dimensions = hf->columns ? 2 : 1};
    shape.shape[0] = hf->transposed ? hf->columns : hf->rows;
    shape.shape[1] = hf->transposed ? hf->rows : hf->columns;
    if (hf->shape) {
        shape.dimensions = hf->shape[3] ? 4 : 3;
        memcpy(shape.shape, hf->shape, (size_t)shape.dimensions * sizeof *shape.shape);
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

bool hf_loader_check_shape(Pool *pool, StoredTensor wanted, const StoredTensor *stored, Error *error)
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
    int64_t chunk_rows = max_i64(1, STAGING_FLOATS / 2 / columns.count);
    float *a_values = POOL_NEW(&pool, float, (chunk_rows * columns.count));
    float *b_values = POOL_NEW(&pool, float, (chunk_rows * columns.count));
    bool ok = true;
    *same = true;
    for (int64_t row = 0; ok && *same && row < stored_rows(a); row += chunk_rows) {
        Range rows = range_chunk(stored_rows(a), row, chunk_rows);
        ok = stored_read(a, rows, columns, a_values, error) && stored_read(b, rows, columns, b_values, error);
        *same = memcmp(a_values, b_values, (size_t)(rows.count * columns.count) * sizeof *a_values) == 0;
    }
    pool_free(&pool);
    return ok;
}

/* Checks that a tied copy equals its original. All rows are compared, since a head may have been trained in only a few,
 * such as those of new tokens. */
static bool tied_copy_check(Pool *pool, const HfTensor *hf, const StoredTensor *original, const StoredTensor *copy,
                            Error *error)
{
    bool same = false;
    return hf_loader_check_shape(pool, hf_tensor_stored_shape(hf), original, error) &&
           hf_loader_check_shape(pool, hf_tensor_stored_shape(hf), copy, error) &&
           tensors_compare(original, copy, &same, error) &&
           (same || FAIL_INPUT(error, "%s: %s differs from %s, though %s", copy->path, copy->name, original->name,
                               strstr(copy->name, "lm_head") ? "the config ties them; set tie_word_embeddings to false"
                                                             : "the model has one tensor for both"));
}

/* Finds a tensor by its name, with or without the schema's prefix, and marks it as expected. */
static const StoredTensor *stored_claim(const Schema *schema, const TensorFile *file, const char *name, bool *claimed)
{
    const StoredTensor *stored = tensor_file_find(file, name);
    if (!stored)
        stored = tensor_file_find(file, schema_bare_name(schema, name));
    if (stored)
        claimed[stored - file->tensors] = true;
    return stored;
}

/* Returns the shape of the tensor that contains a piece. Stacked experts are [experts, rows, columns]. */
static StoredTensor whole_shape(const HfTensor *piece)
{
    if (!piece->experts)
        return hf_tensor_stored_shape(&(HfTensor){.rows = piece->parts[0].rows, .columns = piece->columns});
    return (StoredTensor){.dimensions = 3,
                          .shape = {piece->experts, piece->parts[0].rows / piece->experts, piece->columns}};
}

/* If the original is absent, its first tied copy stands in for it. */
static bool tied_copies_claim(Pool *pool, const Schema *schema, const TensorFile *file, const HfTensor *hf,
                              bool *claimed, const StoredTensor **original, Error *error)
{
    for (int i = 0; i < hf->tied_names.count; i++) {
        const StoredTensor *copy = stored_claim(schema, file, hf->tied_names.items[i], claimed);
        if (*original && copy && !tied_copy_check(pool, hf, *original, copy, error))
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
        const HfTensor *hf = &schema->tensors[i];
        const StoredTensor *whole = hf->piece_count ? stored_claim(schema, file, hf->parts[0].name, claimed) : NULL;
        (*stored)[i] = whole ? whole : stored_claim(schema, file, hf->name, claimed);
        if (!tied_copies_claim(pool, schema, file, hf, claimed, &(*stored)[i], error))
            return false;
        if (!(*stored)[i] && i == 0)
            return FAIL_INPUT(error, TENSOR_MISSING "; it has names such as %s", file->path, hf->name,
                              file->tensors[0].name);
        if (!(*stored)[i])
            return FAIL_INPUT(error, TENSOR_MISSING, file->path, hf->name);
        if (!hf_loader_check_shape(pool, whole ? whole_shape(hf) : hf_tensor_stored_shape(hf), (*stored)[i], error))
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

/* `rows` and `columns` are in our layout. `scratch` is as large as `values`. */
static bool rectangle_read(const HfTensor *hf, const StoredTensor *stored, Range rows, Range columns, float *values,
                           float *scratch, Error *error)
{
    if (!hf->columns)
        return stored_read(stored, (Range){0, 1}, rows, values, error);
    /* One of our rows is several stored rows in a convolution's weight, and otherwise one. */
    int64_t stored_per_row = hf->shape ? hf->columns / stored_columns(stored) : 1;
    ASSERT(stored_per_row == 1 || columns.count == hf->columns);
    if (!hf->transposed)
        return stored_read(stored, (Range){rows.first * stored_per_row, rows.count * stored_per_row},
                           (Range){columns.first, columns.count / stored_per_row}, values, error);
    if (!stored_read(stored, columns, rows, scratch, error))
        return false;
    floats_transpose(values, columns.count, scratch, columns.count, rows.count);
    return true;
}

/* Returns the stored row at which our row 0 of a part lies. For a piece that is stored by itself, this may be
 * negative. */
static int64_t part_origin(const HfTensor *hf, const StoredTensor *stored, const char *part)
{
    if (hf->piece_count)
        return stored->dimensions == 3 || hf->piece_count == 1 ? 0 : -hf->first_row;
    int64_t origin = 0;
    for (const ParameterPart *before = hf->parts; strcmp(before->name, part) != 0; before++)
        origin += before->rows;
    return origin;
}

bool hf_loader_read_slice(const Schema *schema, const StoredTensor *const *stored, Backend *backend, const Slice *slice,
                          Error *error)
{
    Pool pool = {0};
    const char *part = strchr(slice->name, '/') + 1;
    Range pieces = schema_tensors_of_part(schema, part);
    int64_t piece_rows = slice->global_rows / pieces.count;
    Range columns = {slice->first_column, slice->values.columns};
    int64_t chunk_rows = min_i64(slice->values.rows, max_i64(1, STAGING_FLOATS / columns.count));
    float *host = POOL_NEW(&pool, float, 2 * chunk_rows * columns.count);
    bool ok = true;
    int64_t done = 0;
    while (ok && done < slice->values.rows) {
        int64_t row = slice->first_row + done;
        int64_t index = pieces.first + row / piece_rows;
        Range chunk = range_chunk(slice->values.rows, done, min_i64(chunk_rows, piece_rows - row % piece_rows));
        Range rows = {part_origin(&schema->tensors[index], stored[index], part) + row, chunk.count};
        ok = rectangle_read(&schema->tensors[index], stored[index], rows, columns, host,
                            host + chunk_rows * columns.count, error);
        if (ok)
            rows_upload(backend, tensor_slice_rows(slice->values, chunk), host);
        done += chunk.count;
    }
    pool_free(&pool);
    return ok;
}
