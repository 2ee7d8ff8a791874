/* A new token's row starts as the mean of the old rows (Hewitt), so that its logit is the mean of theirs and it cannot
 * outweigh them. Every reader computes that mean by itself, in the order of the rows, so no layout changes its bits. */
#include "models/weights/sources/added_rows.h"

#include <string.h>

#include "models/nn/weights.h"

enum { CHUNK_FLOATS = 4 * MIB };

const Model *added_rows_match(Pool *pool, const Model *model, ModelSource *source)
{
    AddedRows *added = &source->added_rows;
    bool starts_tokens = !source->lora && model->lora && model->lora->tokens.count;
    if (!added->missing && !added->averaged.count && !starts_tokens)
        return model;
    Model *whole = POOL_NEW(pool, Model, 1), *stored = POOL_NEW(pool, Model, 1);
    *whole = *stored = *model;
    added->model = whole;
    stored->vocab_size -= added->missing;
    stored->parameters = POOL_NEW(pool, ParameterSpec, model->parameter_count);
    for (int i = 0; i < model->parameter_count; i++) {
        stored->parameters[i] = model->parameters[i];
        if (model->parameters[i].is_vocab_table)
            stored->parameters[i].parts[0].rows -= added->missing;
    }
    return stored;
}

/* Sets `mean` to that of a table's old rows, in the slice's columns. */
static bool rows_average(const ModelSource *files, AddedRows added, Slice table, float *mean, Error *error)
{
    Pool pool = {0};
    int64_t count = added.averaged.first;
    table.global_rows -= added.missing;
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

/* Reads a slice of a table with zeros for the rows that the files lack. */
static bool padded_read(const ModelSource *files, AddedRows added, Backend *backend, const Slice *slice, Error *error)
{
    Pool pool = {0};
    Slice stored = *slice;
    stored.global_rows -= added.missing;
    stored.values.rows = range_intersect(slice_rows(slice), (Range){0, stored.global_rows}).count;
    Range missing = range_intersect(slice_rows(slice), (Range){stored.global_rows, added.missing});
    rows_fill(&pool, backend, slice, missing, POOL_NEW(&pool, float, slice->values.columns));
    pool_free(&pool);
    return !stored.values.rows || source_read(files, backend, (SliceList){&stored, 1}, error);
}

/* Fills a slice, whose rows stand for those of `table` that the runs say. */
static bool runs_read(const ModelSource *files, AddedRows added, const ParameterSpec *table, TokenRuns runs,
                      Backend *backend, const Slice *slice, Error *error)
{
    Pool pool = {0};
    Slice of_table = *slice;
    of_table.name = pool_format(&pool, WEIGHTS_GROUP "/%s", table->parts[0].name);
    of_table.global_rows = table->parts[0].rows;
    float *mean = NULL;
    bool ok = true;
    for (const TokenRun *run = runs.items; ok && run < runs.items + runs.count; run++) {
        Range rows = range_intersect(run->rows, slice_rows(slice));
        if (!rows.count)
            continue;
        of_table.first_row = run->first_id + rows.first - run->rows.first;
        of_table.values = slice_view(slice, rows, slice_columns(slice));
        Range averaged = range_intersect(slice_rows(&of_table), added.averaged);
        ok = padded_read(files, added, backend, &of_table, error);
        if (ok && averaged.count && !mean) {
            mean = POOL_NEW(&pool, float, slice->values.columns);
            ok = rows_average(files, added, of_table, mean, error);
        }
        if (mean)
            rows_fill(&pool, backend, &of_table, averaged, mean);
    }
    pool_free(&pool);
    return ok;
}

static bool slice_is_of(const Slice *slice, const ParameterSpec *spec)
{
    return strcmp(strchr(slice->name, '/') + 1, spec->parts[0].name) == 0;
}

static bool slice_read(const ModelSource *files, AddedRows added, Backend *backend, Slice *slice, Error *error)
{
    const Model *model = added.model;
    for (Parameter table = {0}; table.index < model->parameter_count; table.index++) {
        const ParameterSpec *spec = &model->parameters[table.index];
        if (!spec->is_vocab_table)
            continue;
        /* The base must keep its stored values, and no pass uses its rows for these tokens. */
        if (slice_is_of(slice, spec) && spec->in_base)
            return padded_read(files, added, backend, slice, error);
        if (slice_is_of(slice, spec))
            return runs_read(files, added, spec, (TokenRuns){&(TokenRun){{0, slice->global_rows}}, 1}, backend, slice,
                             error);
        const TrainableTokens *tokens = files->lora ? NULL : trainable_tokens_of(model, table);
        if (tokens && slice_is_of(slice, &model->parameters[tokens->rows.index]))
            return runs_read(files, added, spec, tokens->runs, backend, slice, error);
    }
    return source_read(files, backend, (SliceList){slice, 1}, error);
}

bool added_rows_read(const ModelSource *source, Backend *backend, SliceList slices, Error *error)
{
    ModelSource files = *source;
    files.added_rows = (AddedRows){0};
    bool ok = true;
    for (int i = 0; ok && i < slices.count; i++)
        ok = slice_read(&files, source->added_rows, backend, &slices.items[i], error);
    return ok;
}
