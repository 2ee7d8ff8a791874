#include "models/families/blocks/config.h"

#include <string.h>

#include "core/config/json.h"

static const char *const descriptive_keys[] = {
    "model_type",  "architectures", "bos_token_id",  "eos_token_id",   "pad_token_id",         "dtype",
    "torch_dtype", "use_cache",     "_name_or_path", "pretraining_tp", "transformers_version",
};

bool family_read_config(Model *model, const Node *config, const Field *fields, void *settings, Error *error)
{
    Node rest = *config;
    rest.children = POOL_NEW(model->pool, Node *, config->count);
    rest.count = 0;
    for (int i = 0; i < config->count; i++) {
        Node *child = config->children[i];
        bool describes = false;
        for (int j = 0; j < COUNT_OF(descriptive_keys); j++)
            describes |= strcmp(child->key, descriptive_keys[j]) == 0;
        if (describes)
            json_object_set_new(model->config, child->key, json_from_node(child));
        else
            rest.children[rest.count++] = child;
    }
    return (config->line ? fields_read : fields_read_lenient)(&rest, fields, settings, error);
}

const Field *family_select_fields(Pool *pool, const VariantField *all, int count, int variant)
{
    Field *fields = POOL_NEW(pool, Field, count + 1);
    for (int i = 0, kept = 0; i < count; i++)
        if (all[i].variants & variant)
            fields[kept++] = all[i].field;
    return fields;
}

bool family_check_alias(const Node *config, const char *alias, const char *key, int64_t value, Error *error)
{
    const Node *node = node_get(config, alias);
    int64_t given = value;
    return (!node || field_read(node, &(Field){.type = FIELD_INTEGER, .max = 0x1p62}, &given, error)) &&
           (given == value || FAIL_NODE(node, error, "is %lld, but %s is %lld; make them agree", (long long)given, key,
                                        (long long)value));
}

void family_record_config(Model *model, const Field *fields, const void *settings, json_t *more)
{
    model->settings = json_own(model->pool, fields_to_json(fields, settings));
    json_object_update_new(model->settings, more);
    json_object_update(model->config, model->settings);
    json_object_set(model->settings, "model_type", json_object_get(model->config, "model_type"));
    json_object_del(model->settings, "max_position_embeddings");
}

Linear family_add_projection(Model *model, ParameterSpec matrix, bool biased)
{
    ParameterSpec vector = {.parallel_style = matrix.parallel_style == COLUMN_PARALLEL ? COLUMN_PARALLEL : REPLICATED};
    for (int i = 0; i < parameter_part_count(matrix.parts); i++) {
        vector.parts[i] =
            (ParameterPart){pool_format(model->pool, "%s.bias", matrix.parts[i].name), matrix.parts[i].rows};
        matrix.parts[i].name = pool_format(model->pool, "%s.weight", matrix.parts[i].name);
    }
    Linear projection = {.weight = model_add_parameter(model, matrix), .has_bias = biased};
    if (biased)
        projection.bias = model_add_parameter(model, vector);
    return projection;
}

Norm family_add_layer_norm(Model *model, ParameterPart part, double epsilon)
{
    Linear both = family_add_projection(model, (ParameterSpec){.parts = {part}, .init_mean = 1.0f}, true);
    return (Norm){.weight = both.weight, .eps = (float)epsilon, .is_layer_norm = true, .bias = both.bias};
}

const char *const family_activations[] = {
    "gelu", "gelu_python", "gelu_new", "gelu_pytorch_tanh", "gelu_fast", "quick_gelu", "relu", "silu", "swish", NULL,
};

Activation family_activation(int choice)
{
    static const Activation meanings[] = {
        ACTIVATION_GELU_ERF,     ACTIVATION_GELU_ERF, ACTIVATION_GELU_TANH, ACTIVATION_GELU_TANH, ACTIVATION_GELU_TANH,
        ACTIVATION_GELU_SIGMOID, ACTIVATION_RELU,     ACTIVATION_SILU,      ACTIVATION_SILU,
    };
    _Static_assert(COUNT_OF(meanings) == COUNT_OF(family_activations) - 1, "each name has a meaning");
    return meanings[choice];
}

bool family_check_heads(const Node *config, AttentionConfig heads, int64_t narrowest_cut, Error *error)
{
    if ((heads.has_rope && heads.head_dim % 2) || heads.head_dim > MAX_HEAD_DIM)
        return FAIL_NODE(config, error, "has heads of size %lld; use %s size up to %d", (long long)heads.head_dim,
                         heads.has_rope ? "an even" : "a", MAX_HEAD_DIM);
    if (heads.kv_heads > min_i64(MAX_LEAVES, narrowest_cut))
        return FAIL_NODE(config, error, "has %lld KV heads; use no more than %d, intermediate_size or vocab_size",
                         (long long)heads.kv_heads, MAX_LEAVES);
    return true;
}
