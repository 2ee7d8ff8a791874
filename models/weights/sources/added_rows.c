/* A new token's row starts as the mean of the old rows (Hewitt), so that its logit is the mean of theirs and it cannot
 * outweigh them. Every reader computes that mean by itself, in the order of the rows, so no layout changes its bits. */
#include "models/weights/sources/added_rows.h"

#include <string.h>

enum { CHUNK_FLOATS = 4 * MIB };

const Model *added_rows_match(Pool *pool, const Model *model, ModelSource *source)
{
    AddedRows *added = &source->added_rows;
    Model *stored = POOL_NEW(pool, Model, 1);
    *stored = *model;
    stored->vocab_size -= added->missing;
    stored->parameters = POOL_NEW(pool, ParameterSpec, model->parameter_count);
    added->tables = (StringList){0};
    for (int i = 0; i < model->parameter_count; i++) {
        ParameterSpec *spec = &stored->parameters[i];
        *spec = model->parameters[i];
        if (!spec->is_vocab_table)
            continue;
        spec->parts[0].rows -= added->missing;
        POOL_APPEND(pool, added->tables.items, added->tables.count, spec->parts[0].name);
    }
    return stored;
}

/* Sets `mean` to that of the first `count` rows of a table, in the slice's columns. */
static bool rows_average(const ModelSource *files, Slice table, int64_t count, float *mean, Error *error)
{
    Pool pool = {0};
    int64_t columns = table.values.columns;
    int64_t chunk_rows = min_i64(count, ceil_div(CHUNK_FLOATS, columns));
    double *sums = POOL_NEW(&pool, double, columns);
    float *values = POOL_NEW(&pool, float, (chunk_rows * columns));
    bool ok = true;
    for (table.first_row = 0; ok && table.first_row < count; table.first_row += chunk_rows) {
        table.values = tensor_shape(DTYPE_F32, min_i64(chunk_rows, count - table.first_row), columns);
        table.values.data = values;
        ok = source_read_on_host(files, &table, error);
        for (int64_t row = 0; row < table.values.rows; row++)
            for (int64_t j = 0; j < columns; j++)
                sums[j] += (double)values[row * columns + j];
    }
    for (int64_t j = 0; j < columns; j++)
        mean[j] = (float)(sums[j] / (double)count);
    pool_free(&pool);
    return ok;
}

/* Sets each of some rows of the global tensor to `row`. */
static void rows_fill(Pool *pool, Backend *backend, const Slice *slice, Range rows, const float *row)
{
    int64_t columns = slice->values.columns;
    int64_t chunk_rows = min_i64(rows.count, ceil_div(CHUNK_FLOATS, columns));
    float *host = POOL_NEW(pool, float, (chunk_rows * columns));
    for (int64_t first = rows.first; first < range_end(rows); first += chunk_rows) {
        Range chunk = range_chunk(range_end(rows), first, chunk_rows);
        for (int64_t i = 0; i < chunk.count; i++)
            memcpy(host + i * columns, row, (size_t)columns * sizeof *row);
        rows_upload(backend, slice_view(slice, chunk, slice_columns(slice)), host);
    }
}

static bool table_read(const ModelSource *files, AddedRows added, Backend *backend, const Slice *slice, Error *error)
{
    Pool pool = {0};
    Slice stored = *slice;
    stored.global_rows -= added.missing;
    stored.values.rows = range_intersect(slice_rows(slice), (Range){0, stored.global_rows}).count;
    bool ok = !stored.values.rows || source_read(files, backend, (SliceList){&stored, 1}, error);

    float *row = POOL_NEW(&pool, float, slice->values.columns);
    rows_fill(&pool, backend, slice, range_intersect(slice_rows(slice), (Range){stored.global_rows, added.missing}),
              row);
    Range averaged = range_intersect(slice_rows(slice), added.averaged);
    ok = ok && (!averaged.count || rows_average(files, stored, added.averaged.first, row, error));
    rows_fill(&pool, backend, slice, averaged, row);
    pool_free(&pool);
    return ok;
}

bool added_rows_read(const ModelSource *source, Backend *backend, SliceList slices, Error *error)
{
    Pool pool = {0};
    ModelSource files = *source;
    files.added_rows = (AddedRows){0};
    SliceList others = {0};
    bool ok = true;
    for (const Slice *slice = slices.items; ok && slice < slices.items + slices.count; slice++) {
        if (string_list_contains(source->added_rows.tables, strchr(slice->name, '/') + 1))
            ok = table_read(&files, source->added_rows, backend, slice, error);
        else
            POOL_APPEND(&pool, others.items, others.count, *slice);
    }
    ok = ok && source_read(&files, backend, others, error);
    pool_free(&pool);
    return ok;
}
