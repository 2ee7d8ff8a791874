/* Exports to transformers' names and layouts, as safetensors or PyTorch files. Nothing in the result depends on how or
 * where the source was written. */
#include <string.h>

#include "core/config/json.h"
#include "launch/convert/convert.h"
#include "models/weights/assets/generation_config.h"
#include "models/weights/sources/hf_loader.h"

/* For a tensor of more than two dimensions, such as a convolution's weight. One of our rows is several of its stored
 * rows, so `rows` can start and end within one of ours. */
static bool reshaped_rows_produce(Conversion *conversion, const HfTensor *hf, Range rows, float *values, Error *error)
{
    Pool pool = {0};
    StoredTensor shape = hf_tensor_stored_shape(hf);
    int64_t columns = hf->columns;
    Range elements = {rows.first * stored_columns(&shape), rows.count * stored_columns(&shape)};
    Range ours = {elements.first / columns, ceil_div(range_end(elements), columns) - elements.first / columns};
    float *our_rows = POOL_NEW(&pool, float, (ours.count * columns));
    bool ok = source_read_part(&conversion->source, hf->parts[0], columns, ours, (Range){0, columns}, our_rows, error);
    memcpy(values, our_rows + elements.first % columns, (size_t)elements.count * sizeof *values);
    ok = ok && conversion_check_values(conversion, hf->name, values, elements.count, error);
    pool_free(&pool);
    return ok;
}

/* `rows` are those of the exported tensor, which may join several of our parts. A vector is exported as one row, and so
 * counts as transposed. */
bool hf_export_rows(Conversion *conversion, const HfTensor *hf, Range rows, float *values, Error *error)
{
    if (hf->shape)
        return reshaped_rows_produce(conversion, hf, rows, values, error);
    bool is_transposed = hf->transposed || !hf->columns;
    Range columns = is_transposed ? rows : (Range){0, hf->columns};
    bool ok = true;
    Range part_rows = {-hf->first_row, 0};
    for (const ParameterPart *part = hf->parts; ok && part < hf->parts + parameter_part_count(hf->parts); part++) {
        Pool pool = {0};
        part_rows = (Range){range_end(part_rows), part->rows};
        Range wanted = is_transposed ? part_rows : range_intersect(part_rows, rows);
        float *ours = is_transposed ? POOL_NEW(&pool, float, (wanted.count * columns.count))
                                    : values + (wanted.first - rows.first) * columns.count;
        ok = !wanted.count ||
             source_read_part(&conversion->source, *part, hf->columns,
                              (Range){wanted.first - part_rows.first, wanted.count}, columns, ours, error);
        if (is_transposed)
            floats_transpose(values + part_rows.first, hf->rows, ours, wanted.count, columns.count);
        ok = ok && conversion_check_values(conversion, part->name, ours, wanted.count * columns.count, error);
        pool_free(&pool);
    }
    return ok;
}

static bool rows_produce(void *context, int index, Range rows, float *values, Error *error)
{
    Conversion *conversion = context;
    return hf_export_rows(conversion, &conversion->source.schema.tensors[index], rows, values, error);
}

/* Each tensor keeps the name that it came with, and its dtype unless another was asked for. */
static const StoredTensor *tensors_list(const Conversion *conversion)
{
    const Schema *schema = &conversion->source.schema;
    StoredTensor *tensors = POOL_NEW(conversion->pool, StoredTensor, schema->count);
    for (int i = 0; i < schema->count; i++) {
        tensors[i] = hf_tensor_stored_shape(&schema->tensors[i]);
        const char *bare = schema_bare_name(schema, tensors[i].name);
        tensors[i].name = json_object_get(conversion->stored_types, bare) ? bare : tensors[i].name;
        const char *original = json_string_value(json_object_get(conversion->stored_types, tensors[i].name));
        for (int type = 0; stored_type_names[type]; type++)
            if (conversion->settings->dtype ? convert_stored_type(conversion->settings->dtype) == (StoredType)type
                                            : original && strcmp(original, stored_type_names[type]) == 0)
                tensors[i].type = (StoredType)type;
    }
    return tensors;
}

/* Removes settings that MINX ignores and on which transformers fails: its embedding refuses a padding row that it
 * lacks, and its load-balancing loss does not work with a KV cache. */
static void config_fix_for_transformers(const Conversion *conversion, json_t *config)
{
    if (json_integer_value(json_object_get(config, "pad_token_id")) >= conversion->model.vocab_size)
        json_object_set_new(config, "pad_token_id", json_null());
    if (conversion->target != TO_CONTAINER && json_is_true(json_object_get(config, "output_router_logits")))
        json_object_set_new(config, "output_router_logits", json_false());
}

/* Builds config.json. It always has the BOS and EOS ids, since transformers' defaults belong to another tokenizer. */
static json_t *config_describe(const Conversion *conversion, StoredType type)
{
    static const char *const torch_names[] = {"float32", "bfloat16", "float16"};
    const ModelAssets *assets = &conversion->assets;
    json_t *config = json_own(conversion->pool, json_deep_copy(conversion->model.config));
    json_object_set_new(config, "architectures", json_pack("[s]", conversion->model.architecture));
    json_object_set_new(config, "dtype", json_string(torch_names[type]));
    json_object_set_new(config, "torch_dtype", json_string(torch_names[type]));
    static const char *const stale_keys[] = {"_name_or_path", "dtype", "torch_dtype"};
    for (int i = 0; i < COUNT_OF(stale_keys); i++) {
        json_object_del(json_object_get(config, "text_config"), stale_keys[i]);
        json_object_del(json_object_get(config, "vision_config"), stale_keys[i]);
    }
    json_object_del(config, "_name_or_path");
    config_fix_for_transformers(conversion, config);
    config_fix_for_transformers(conversion, json_object_get(config, "text_config"));
    const json_t *eos = json_object_get(config, "eos_token_id");
    eos = json_is_array(eos) ? json_array_get(eos, 0) : eos;
    if (assets->has_tokenizer && !vision_is_classifier(assets->vision) &&
        !(json_is_integer(eos) &&
          generation_config_has_eos(assets->generation_config, (int32_t)json_integer_value(eos)))) {
        json_object_set_new(config, "bos_token_id", json_null());
        json_object_set(config, "bos_token_id", json_object_get(assets->generation_config, "bos_token_id"));
        json_object_set(config, "eos_token_id", json_object_get(assets->generation_config, "eos_token_id"));
    }
    return config;
}

CheckpointAssets hf_export_assets(const Conversion *conversion)
{
    Pool *pool = conversion->pool;
    ModelAssets assets = conversion->assets;
    if (conversion->target != TO_CONTAINER && assets.has_tokenizer && encoder_reads_prompts(&conversion->model.encoder))
        assets.tokenizer.files = tokenizer_files_with_eos(pool, &assets.tokenizer);
    return model_assets_hf_files(pool, &assets);
}

CheckpointAssets hf_export_files(const Conversion *conversion)
{
    Pool *pool = conversion->pool;
    CheckpointAssets files = hf_export_assets(conversion);
    checkpoint_assets_add_json(pool, &files, CONFIG_FILE, config_describe(conversion, tensors_list(conversion)->type));
    return files;
}

json_t *hf_export_stored_types(const Conversion *conversion)
{
    const StoredTensor *tensors = tensors_list(conversion);
    json_t *types = json_own(conversion->pool, json_object());
    for (int i = 0; i < conversion->source.schema.count; i++)
        json_object_set_new(types, tensors[i].name, json_string(stored_type_names[tensors[i].type]));
    return types;
}

bool convert_to_hf(Conversion *conversion, const char *path, bool single_file, Error *error)
{
    TensorFormat format = conversion->target == TO_TORCH ? FORMAT_TORCH : FORMAT_SAFETENSORS;
    TensorStream stream = {.tensors = tensors_list(conversion),
                           .count = conversion->source.schema.count,
                           .produce = rows_produce,
                           .context = conversion};
    if (single_file)
        return tensor_file_write(path, format, &stream, error);
    return folder_create(path, error) &&
           hf_folder_write_weights(path, format, &stream, conversion->settings->shard_bytes, error) &&
           checkpoint_assets_write(path, hf_export_files(conversion), error);
}
