/* Exports an adapter without its base, as PEFT's save_pretrained does. */
#include <string.h>

#include "core/config/json.h"
#include "launch/convert/convert.h"
#include "models/families/registry.h"
#include "models/weights/hub/hub.h"
#include "models/weights/sources/adapter.h"
#include "models/weights/sources/base_record.h"
#include "models/weights/sources/hf_loader.h"

/* The file's tensors: first the adapter's own, and then those of the modules that it holds in full. */
typedef struct {
    Conversion *conversion;
    PeftTensors matrices;
    HfTensors saved;
} PeftExport;

static bool has_own_head(const Model *model)
{
    for (const ParameterSpec *spec = model->parameters; spec < model->parameters + model->parameter_count; spec++)
        if (strcmp(spec->parts[0].name, HEAD_TENSOR) == 0)
            return !spec->in_base;
    return false;
}

/* PEFT builds the model from its base's config. It only resizes the vocabulary, and unties a head that is saved. */
static bool config_check_unchanged(const Conversion *conversion, Error *error)
{
    Model base;
    if (!model_from_config(conversion->pool, conversion->source.base->config, &base, error))
        return false;
    json_t *settings = json_own(conversion->pool, json_copy(conversion->model.settings));
    json_object_del(settings, "vocab_size");
    json_object_del(settings, "initializer_range");
    if (has_own_head(&conversion->model) && conversion->model.encoder.mode == ENCODER_NONE)
        json_object_del(settings, "tie_word_embeddings");
    const char *key = NULL;
    const json_t *value = NULL;
    json_object_foreach (settings, key, value)
        if (!json_equal(value, json_object_get(base.settings, key)))
            return FAIL_INPUT(error,
                              "%s has another %s than its base, which PEFT's files cannot say; merge it with --to hf",
                              conversion->source.name, key);
    return true;
}

bool peft_export_check(const Conversion *conversion, Error *error)
{
    const ModelSource *source = &conversion->source;
    if (!source->lora)
        return FAIL_INPUT(error,
                          "%s has no adapter to write; train one with model.lora, or export the model with --to hf",
                          source->name);
    if (source->peft && source->peft->frozen_table)
        return FAIL_INPUT(error, "%s is PEFT's already, and its untrained %s cannot be written back; use it as it is",
                          source->name, source->peft->frozen_table);
    return config_check_unchanged(conversion, error);
}

/* transformers holds as one tensor what its files keep in pieces, and PEFT saves it so. */
static HfTensor pieces_join(Pool *pool, const ParameterSpec *spec)
{
    HfTensor whole = {
        .name = spec->parts[0].name, .parts = {spec->parts[0]}, .rows = spec->parts[0].rows, .columns = spec->columns};
    if (spec->experts) {
        int64_t *shape = POOL_NEW(pool, int64_t, COUNT_OF(spec->stored_shape));
        shape[0] = spec->experts;
        shape[1] = parameter_expert_rows(spec);
        shape[2] = spec->columns;
        whole.shape = shape;
    }
    return whole;
}

static HfTensors saved_tensors_list(const Conversion *conversion)
{
    const Schema *schema = &conversion->source.schema;
    Model base = model_without_adapter(&conversion->model);
    NamedTensors named = model_named_tensors(conversion->pool, &base);
    HfTensors saved = {0};
    for (const NamedTensor *tensor = named.items; tensor < named.items + named.count; tensor++) {
        const HfTensor *hf = &schema->tensors[schema_tensors_of_part(schema, tensor->part.name).first];
        if (!tensor->spec->in_base && strcmp(hf->parts[0].name, tensor->part.name) == 0)
            POOL_APPEND(conversion->pool, saved.items, saved.count,
                        hf->piece_count ? pieces_join(conversion->pool, tensor->spec) : *hf);
    }
    return saved;
}

/* PEFT looks for a tied table under each of its names. */
static HfTensors tied_copies_append(Pool *pool, HfTensors tensors)
{
    for (int i = 0, count = tensors.count; i < count; i++) {
        HfTensor copy = tensors.items[i];
        for (int name = 0; name < copy.tied_names.count; name++) {
            copy.name = copy.tied_names.items[name];
            POOL_APPEND(pool, tensors.items, tensors.count, copy);
        }
    }
    return tensors;
}

/* Each of PEFT's rows is the same row of all `interleaved` matrices, an element from each in turn. */
static bool matrix_rows_produce(Conversion *conversion, const PeftTensor *tensor, Range rows, float *values,
                                Error *error)
{
    Pool pool = {0};
    HfTensor ours = {.rows = tensor->rows, .columns = tensor->columns};
    memcpy(ours.parts, tensor->parts, sizeof ours.parts);
    int64_t count = rows.count * tensor->columns;
    float *of_matrix = POOL_NEW(&pool, float, count);
    bool ok = true;
    for (int64_t matrix = 0; ok && matrix < tensor->interleaved; matrix++) {
        Range wanted = {matrix * tensor->rows / tensor->interleaved + rows.first, rows.count};
        ok = hf_export_rows(conversion, &ours, wanted, of_matrix, error);
        for (int64_t i = 0; i < count; i++)
            values[i * tensor->interleaved + matrix] = of_matrix[i];
    }
    pool_free(&pool);
    return ok;
}

static bool rows_produce(void *context, int index, Range rows, float *values, Error *error)
{
    const PeftExport *export = context;
    if (index < export->matrices.count)
        return matrix_rows_produce(export->conversion, &export->matrices.items[index], rows, values, error);
    return hf_export_rows(export->conversion, &export->saved.items[index - export->matrices.count], rows, values,
                          error);
}

static TensorStream stream_describe(PeftExport *export)
{
    Pool *pool = export->conversion->pool;
    int dtype = export->conversion->settings->dtype;
    int count = export->matrices.count + export->saved.count;
    StoredTensor *tensors = POOL_NEW(pool, StoredTensor, count);
    for (int i = 0; i < count; i++) {
        tensors[i] = i < export->matrices.count
                         ? peft_tensor_stored_shape(&export->matrices.items[i])
                         : hf_tensor_stored_shape(&export->saved.items[i - export->matrices.count]);
        tensors[i].name = pool_format(pool, PEFT_PREFIX "%s", tensors[i].name);
        tensors[i].type = dtype == CONVERT_AUTO ? STORED_F32 : convert_stored_type(dtype);
    }
    return (TensorStream){.tensors = tensors, .count = count, .produce = rows_produce, .context = export};
}

bool convert_to_peft(Conversion *conversion, const char *path, Error *error)
{
    Pool *pool = conversion->pool;
    /* A base that its own run has pruned or replaced is now only where the LoRA run keeps it. */
    ModelSource base = *conversion->source.base;
    base_pin_name(pool, &base);
    PeftExport export = {conversion, peft_tensors_list(pool, &conversion->model),
                         tied_copies_append(pool, saved_tensors_list(conversion))};
    TensorStream stream = stream_describe(&export);
    conversion->tensor_count = stream.count;
    conversion->total = 0;
    for (const StoredTensor *tensor = stream.tensors; tensor < stream.tensors + stream.count; tensor++)
        conversion->total += stored_rows(tensor) * stored_columns(tensor);
    if (base.container || base.checkpoint.manifest || !path_is_folder(base.path))
        log_notice(conversion->log, "PEFT cannot read the base, %s; export that too, with --to hf", base.name);

    CheckpointAssets files = hf_export_assets(conversion);
    checkpoint_assets_add_json(pool, &files, ADAPTER_CONFIG_FILE,
                               peft_config_describe(conversion, &base, saved_tensors_list(conversion)));
    return folder_create(path, error) &&
           tensor_file_write(path_join(pool, path, adapter_weight_file_names[0]), FORMAT_SAFETENSORS, &stream, error) &&
           checkpoint_assets_write(path, files, error);
}
