#include "models/families/configs/config.h"

#include "core/config/json.h"

static bool key_is_descriptive(const char *key)
{
    const char *descriptive_keys[] = {
        "model_type",  "architectures", "bos_token_id",  "eos_token_id",   "pad_token_id",         "dtype",
        "torch_dtype", "use_cache",     "_name_or_path", "pretraining_tp", "transformers_version",
    };
    return string_list_contains((StringList){descriptive_keys, COUNT_OF(descriptive_keys)}, key);
}

bool config_read(Model *model, const Node *node, const Field *fields, void *target, Error *error)
{
    Node rest = *node;
    rest.children = POOL_NEW(model->pool, Node *, node->count);
    rest.count = 0;
    for (int i = 0; i < node->count; i++) {
        Node *child = node->children[i];
        if (key_is_descriptive(child->key))
            json_object_set_new(model->config, child->key, json_from_node(child));
        else
            rest.children[rest.count++] = child;
    }
    /* Only nodes from YAML know their line. */
    bool is_in_recipe = node->line != 0;
    return is_in_recipe ? fields_read(&rest, fields, target, error) : fields_read_lenient(&rest, fields, target, error);
}

void config_record(Model *model, const Field *fields, const void *source, json_t *more)
{
    model->settings = json_own(model->pool, fields_to_json(fields, source));
    json_object_update_new(model->settings, more);
    json_object_update(model->config, model->settings);
    json_object_set(model->settings, "model_type", json_object_get(model->config, "model_type"));
    /* A longer context changes no result within the shorter one. */
    json_object_del(model->settings, "max_position_embeddings");
}

const Field *config_fields_join(Pool *pool, const Field *first, const Field *second)
{
    Field *rows = NULL;
    int count = 0;
    for (const Field *field = first; field->key; field++)
        POOL_APPEND(pool, rows, count, *field);
    for (const Field *field = second; field->key; field++)
        POOL_APPEND(pool, rows, count, *field);
    POOL_APPEND(pool, rows, count, (Field){0});
    return rows;
}

bool config_check_alias(const Node *node, const char *alias, const char *key, int64_t value, Error *error)
{
    const Node *alias_node = node_get(node, alias);
    int64_t given = value;
    if (alias_node && !field_read(alias_node, &(Field){.type = FIELD_INTEGER, .max = 0x1p62}, &given, error))
        return false;
    if (given != value)
        return FAIL_NODE(alias_node, error, "is %lld, but %s is %lld; make them agree", (long long)given, key,
                         (long long)value);
    return true;
}

bool config_check_heads(const Node *node, AttentionConfig attention, int64_t min_partitioned_size, Error *error)
{
    if ((attention.has_rope && attention.head_dim % 2) || attention.head_dim > MAX_HEAD_DIM)
        return FAIL_NODE(node, error, "has heads of size %lld; use %s size up to %d", (long long)attention.head_dim,
                         attention.has_rope ? "an even" : "a", MAX_HEAD_DIM);
    if (attention.kv_heads > min_i64(MAX_LEAVES, min_partitioned_size))
        return FAIL_NODE(node, error, "has %lld KV heads; use no more than %d, intermediate_size or vocab_size",
                         (long long)attention.kv_heads, MAX_LEAVES);
    return true;
}

const char *const activation_names[] = {
    "gelu", "gelu_python", "gelu_new", "gelu_pytorch_tanh", "gelu_fast", "quick_gelu", "relu", "silu", "swish", NULL,
};

Activation activation_from_choice(int choice)
{
    static const Activation functions[] = {
        ACTIVATION_GELU_ERF,     ACTIVATION_GELU_ERF, ACTIVATION_GELU_TANH, ACTIVATION_GELU_TANH, ACTIVATION_GELU_TANH,
        ACTIVATION_GELU_SIGMOID, ACTIVATION_RELU,     ACTIVATION_SILU,      ACTIVATION_SILU,
    };
    _Static_assert(COUNT_OF(functions) == COUNT_OF(activation_names) - 1, "each name has a function");
    return functions[choice];
}
