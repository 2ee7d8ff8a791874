/* Each element is W + scale * (B A), in fp32. The products of B A add from +0 in the order of the rank. */
#include "models/weights/sources/merged.h"

#include <string.h>

#include "core/config/json.h"
#include "models/families/registry.h"

enum { CHUNK_FLOATS = 1 * MIB };

typedef struct Merge {
    ModelSource adapter;
    Model model; /* with the adapter */
    int threads;
    json_t *by_name; /* [parameter, part] of each of the base's tensors */

    /* The A and the B of the tensor that was read last, since it is read in many chunks. */
    Pool cache;
    const char *cached;
    const float *a, *b;
} Merge;

/* Some rows and columns of one of the base's tensors, on the host. */
typedef struct {
    Parameter parameter;
    int part;
    Range rows, columns;
    float *values;
} Chunk;

static const ParameterSpec *spec_of(const Merge *merge, Parameter parameter)
{
    return &merge->model.parameters[parameter.index];
}

static bool matrix_read(Merge *merge, Parameter parameter, int64_t part, const float **matrix, Error *error)
{
    const ParameterSpec *spec = spec_of(merge, parameter);
    float *values = POOL_NEW(&merge->cache, float, (spec->parts[part].rows * spec->columns));
    *matrix = values;
    return source_read_part(&merge->adapter, spec->parts[part], spec->columns, (Range){0, spec->parts[part].rows},
                            (Range){0, spec->columns}, values, error);
}

static bool cache_fill(Merge *merge, const LoraModule *module, int part, Error *error)
{
    const char *name = spec_of(merge, module->weight)->parts[part].name;
    if (merge->cached == name)
        return true;
    pool_free(&merge->cache);
    bool ok = matrix_read(merge, module->a, module->a_part, &merge->a, error) &&
              matrix_read(merge, module->b, part - module->parts.first, &merge->b, error);
    merge->cached = ok ? name : NULL;
    return ok;
}

static void update_add(const Merge *merge, const LoraModule *module, Chunk chunk)
{
    Pool pool = {0};
    const ParameterSpec *weight = spec_of(merge, module->weight);
    int64_t width = chunk.columns.count;
    float *products = POOL_NEW(&pool, float, (chunk.rows.count * width));
#pragma omp parallel for num_threads(merge->threads)
    for (int64_t i = 0; i < chunk.rows.count; i++) {
        int64_t row = chunk.rows.first + i;
        int64_t expert = weight->experts ? row / parameter_expert_rows(weight) : 0;
        const float *a = merge->a + expert * module->rank * weight->columns + chunk.columns.first;
        float *product = products + i * width;
        for (int64_t k = 0; k < module->rank; k++) {
            float b = merge->b[row * module->rank + k];
            for (int64_t j = 0; j < width; j++)
                product[j] += b * a[k * weight->columns + j];
        }
        for (int64_t j = 0; j < width; j++)
            chunk.values[i * width + j] += module->scale * product[j];
    }
    pool_free(&pool);
}

static bool token_rows_replace(const Merge *merge, const TrainableTokens *tokens, Chunk chunk, Error *error)
{
    const ParameterSpec *spec = spec_of(merge, tokens->rows);
    for (int i = 0; i < tokens->runs.count; i++) {
        TokenRun run = token_run_within(tokens->runs.items[i], chunk.rows);
        if (run.rows.count &&
            !source_read_part(&merge->adapter, spec->parts[0], spec->columns, run.rows, chunk.columns,
                              chunk.values + (run.first_id - chunk.rows.first) * chunk.columns.count, error))
            return false;
    }
    return true;
}

static bool chunk_merge(Merge *merge, Chunk chunk, Error *error)
{
    const ParameterSpec *spec = spec_of(merge, chunk.parameter);
    if (!source_read_part(&merge->adapter, spec->parts[chunk.part], spec->columns, chunk.rows, chunk.columns,
                          chunk.values, error))
        return false;
    LoraModules modules = lora_modules_of(&merge->model, chunk.parameter);
    for (const LoraModule *module = modules.items; module && module < modules.items + modules.count; module++) {
        if (!range_contains(module->parts, chunk.part))
            continue;
        if (!cache_fill(merge, module, chunk.part, error))
            return false;
        update_add(merge, module, chunk);
    }
    const TrainableTokens *tokens = trainable_tokens_of(&merge->model, chunk.parameter);
    return !tokens || token_rows_replace(merge, tokens, chunk, error);
}

static bool slice_merge(Merge *merge, Backend *backend, const Slice *slice, Error *error)
{
    Pool pool = {0};
    Chunk chunk = {.columns = slice_columns(slice)};
    ASSERT(json_unpack(json_object_get(merge->by_name, strchr(slice->name, '/') + 1), "[i,i]", &chunk.parameter.index,
                       &chunk.part) == 0);
    int64_t chunk_rows = min_i64(slice->values.rows, ceil_div(CHUNK_FLOATS, chunk.columns.count));
    chunk.values = POOL_NEW(&pool, float, (chunk_rows * chunk.columns.count));
    int64_t end = range_end(slice_rows(slice));
    bool ok = true;
    for (int64_t first = slice->first_row; ok && first < end; first += chunk_rows) {
        chunk.rows = range_chunk(end, first, chunk_rows);
        ok = chunk_merge(merge, chunk, error);
        rows_upload(backend, slice_view(slice, chunk.rows, chunk.columns), chunk.values);
    }
    pool_free(&pool);
    return ok;
}

bool merged_read(Merge *merge, Backend *backend, SliceList slices, Error *error)
{
    bool ok = true;
    for (int i = 0; ok && i < slices.count; i++)
        ok = slice_merge(merge, backend, &slices.items[i], error);
    return ok;
}

static void cache_free(void *merge)
{
    pool_free(&((Merge *)merge)->cache);
}

bool source_merge(Pool *pool, int threads, ModelSource *source, Model *model, Error *error)
{
    Merge *merge = POOL_NEW(pool, Merge, 1);
    *merge = (Merge){.adapter = *source, .model = *model, .threads = threads, .by_name = json_own(pool, json_object())};
    pool_defer(pool, cache_free, merge);
    if (!model_from_config(pool, source->config, model, error))
        return false;
    for (int i = 0; i < model->parameter_count; i++)
        for (int part = 0; part < parameter_part_count(model->parameters[i].parts); part++)
            json_object_set_new(merge->by_name, model->parameters[i].parts[part].name, json_pack("[i,i]", i, part));
    *source = (ModelSource){
        .name = source->name,
        .revision = source->revision,
        .folder = source->folder,
        .path = source->path,
        .config = source->config,
        .merge = merge,
        .model = model,
        .schema = schema_bind(pool, model),
    };
    source->stored_types = POOL_NEW(pool, StoredType, source->schema.count);
    return true;
}
