/* To transformers' names and layouts. Nothing in the result depends on how or where the source was written. */
#include <string.h>

#include "core/config/json.h"
#include "launch/convert/convert.h"
#include "models/weights/assets/generation_config.h"
#include "models/weights/sources/hf_loader.h"

/* A row of ours may be several of the stored tensor's, whose range can start and end within one. */
static bool reshaped_rows_produce(Conversion *conversion, const HfTensor *upstream, Range rows, float *values,
                                  Error *error)
{
    Pool pool = {0};
    StoredTensor shape = hf_tensor_stored_shape(upstream);
    int64_t columns = upstream->columns;
    Range elements = {rows.first * stored_columns(&shape), rows.count * stored_columns(&shape)};
    Range ours = {elements.first / columns, ceil_div(range_end(elements), columns) - elements.first / columns};
    float *whole = POOL_NEW(&pool, float, ours.count *columns);
    bool ok =
        source_read_part(&conversion->source, upstream->parts[0], columns, ours, (Range){0, columns}, whole, error);
    memcpy(values, whole + elements.first % columns, (size_t)elements.count * sizeof *values);
    ok = ok && conversion_check_values(conversion, upstream->name, values, elements.count, error);
    pool_free(&pool);
    return ok;
}

/* `rows` are those of the stored tensor, of which a vector has one. */
static bool rows_produce(void *context, int index, Range rows, float *values, Error *error)
{
    Conversion *conversion = context;
    const HfTensor *upstream = &conversion->source.schema.tensors[index];
    if (upstream->shape)
        return reshaped_rows_produce(conversion, upstream, rows, values, error);
    bool across = upstream->transposed || !upstream->columns;
    Range columns = across ? rows : (Range){0, upstream->columns};
    bool ok = true;
    Range held = {-upstream->first_row, 0};
    for (const ParameterPart *part = upstream->parts;
         ok && part < upstream->parts + parameter_part_count(upstream->parts); part++) {
        Pool pool = {0};
        held = (Range){range_end(held), part->rows};
        Range wanted = across ? held : range_intersect(held, rows);
        float *ours = across ? POOL_NEW(&pool, float, wanted.count *columns.count)
                             : values + (wanted.first - rows.first) * columns.count;
        ok = !wanted.count || source_read_part(&conversion->source, *part, upstream->columns,
                                               (Range){wanted.first - held.first, wanted.count}, columns, ours, error);
        if (across)
            floats_transpose(values + held.first, upstream->rows, ours, wanted.count, columns.count);
        ok = ok && conversion_check_values(conversion, part->name, ours, wanted.count * columns.count, error);
        pool_free(&pool);
    }
    return ok;
}

/* Each keeps the name and the type that it came with. */
static const StoredTensor *tensors_list(const Conversion *conversion)
{
    const Schema *schema = &conversion->source.schema;
    StoredTensor *tensors = POOL_NEW(conversion->pool, StoredTensor, schema->count);
    for (int i = 0; i < schema->count; i++) {
        tensors[i] = hf_tensor_stored_shape(&schema->tensors[i]);
        const char *bare = schema_bare_name(schema, tensors[i].name);
        tensors[i].name = json_object_get(conversion->stored_types, bare) ? bare : tensors[i].name;
        const char *was = json_string_value(json_object_get(conversion->stored_types, tensors[i].name));
        for (int type = 0; stored_type_names[type]; type++)
            if (conversion->settings->dtype ? conversion->settings->dtype == type + 1
                                            : was && strcmp(was, stored_type_names[type]) == 0)
                tensors[i].type = (StoredType)type;
    }
    return tensors;
}

/* Settings that MINX does without, and on which transformers fails: an embedding refuses a padding row that it lacks,
 * and the loss that balances experts cannot follow a KV cache. */
static void config_mend(const Conversion *conversion, json_t *config)
{
    if (json_integer_value(json_object_get(config, "pad_token_id")) >= conversion->model.vocab_size)
        json_object_set_new(config, "pad_token_id", json_null());
    if (conversion->target != TO_CONTAINER && json_is_true(json_object_get(config, "output_router_logits")))
        json_object_set_new(config, "output_router_logits", json_false());
}

/* Left out, the token ids would fall back on transformers' defaults, which belong to another tokenizer. */
static json_t *config_describe(const Conversion *conversion, StoredType type)
{
    static const char *const torch_names[] = {"float32", "bfloat16", "float16"};
    const ModelAssets *companions = &conversion->assets;
    json_t *config = json_own(conversion->pool, json_deep_copy(conversion->model.config));
    json_object_set_new(config, "architectures", json_pack("[s]", conversion->model.architecture));
    json_object_set_new(config, "dtype", json_string(torch_names[type]));
    json_object_set_new(config, "torch_dtype", json_string(torch_names[type]));
    for (const char *const *key = (const char *[]){"_name_or_path", "dtype", "torch_dtype", NULL}; *key; key++) {
        json_object_del(json_object_get(config, "text_config"), *key);
        json_object_del(json_object_get(config, "vision_config"), *key);
    }
    json_object_del(config, "_name_or_path");
    config_mend(conversion, config);
    config_mend(conversion, json_object_get(config, "text_config"));
    const json_t *end = json_object_get(config, "eos_token_id");
    end = json_is_array(end) ? json_array_get(end, 0) : end;
    if (companions->has_tokenizer && !vision_is_classifier(companions->vision) &&
        !(json_is_integer(end) &&
          generation_config_has_eos(companions->generation_config, (int32_t)json_integer_value(end)))) {
        json_object_set_new(config, "bos_token_id", json_null());
        json_object_set(config, "bos_token_id", json_object_get(companions->generation_config, "bos_token_id"));
        json_object_set(config, "eos_token_id", json_object_get(companions->generation_config, "eos_token_id"));
    }
    return config;
}

CheckpointAssets hf_export_files(const Conversion *conversion)
{
    Pool *pool = conversion->pool;
    ModelAssets companions = conversion->assets;
    if (conversion->target != TO_CONTAINER && companions.has_tokenizer &&
        encoder_reads_prompts(&conversion->model.encoder))
        companions.tokenizer.files = tokenizer_files_with_eos(pool, &companions.tokenizer);
    CheckpointAssets assets = model_assets_hf_files(pool, &companions);
    checkpoint_assets_add_json(pool, &assets, CONFIG_FILE, config_describe(conversion, tensors_list(conversion)->type));
    return assets;
}

json_t *hf_export_stored_types(const Conversion *conversion)
{
    const StoredTensor *tensors = tensors_list(conversion);
    json_t *types = json_own(conversion->pool, json_object());
    for (int i = 0; i < conversion->source.schema.count; i++)
        json_object_set_new(types, tensors[i].name, json_string(stored_type_names[tensors[i].type]));
    return types;
}

bool convert_to_hf(Conversion *conversion, const char *path, bool weights_alone, Error *error)
{
    TensorFormat format = conversion->target == TO_TORCH ? FORMAT_TORCH : FORMAT_SAFETENSORS;
    TensorStream stream = {.tensors = tensors_list(conversion),
                           .count = conversion->source.schema.count,
                           .produce = rows_produce,
                           .context = conversion};
    if (weights_alone)
        return tensor_file_write(path, format, &stream, error);
    return folder_create(path, error) &&
           hf_folder_write_weights(path, format, &stream, conversion->settings->shard_bytes, error) &&
           checkpoint_assets_write(path, hf_export_files(conversion), error);
}
