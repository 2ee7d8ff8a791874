#include "models/families/configs/gpt2_config.h"

#define KEY(key, type, member) FIELD(key, type, offsetof(Gpt2Config, member))

static const Field fields[] = {
    {KEY("vocab_size", FIELD_INTEGER, vocab_size), .default_value = "50257", .min = 1, .max = 0x1p24},
    {KEY("n_positions", FIELD_INTEGER, context_length), .default_value = "1024", .min = 1, .max = 0x1p24},
    {KEY("n_embd", FIELD_INTEGER, hidden_size), .default_value = "768", .min = 1, .max = 0x1p17},
    {KEY("n_layer", FIELD_INTEGER, layer_count), .default_value = "12", .min = 1, .max = 1024},
    {KEY("n_head", FIELD_INTEGER, attention.heads), .default_value = "12", .min = 1, .max = MAX_HEADS},
    {KEY("n_inner", FIELD_INTEGER, intermediate_size), .min = 1, .max = 0x1p20},
    {KEY("activation_function", FIELD_CHOICE, activation), .default_value = "gelu_new", .choices = activation_names},
    {KEY("resid_pdrop", FIELD_REAL, residual_dropout), .default_value = "0.1", .max = 0.999},
    {KEY("embd_pdrop", FIELD_REAL, embedding_dropout), .default_value = "0.1", .max = 0.999},
    {KEY("attn_pdrop", FIELD_REAL, attention.dropout), .default_value = "0.1", .max = 0.999},
    {KEY("layer_norm_epsilon", FIELD_REAL, norm_eps), .default_value = "1e-5", .max = 1},
    {KEY("initializer_range", FIELD_REAL, init_std), .default_value = "0.02", .min = 1e-30, .max = 1e30},
    {KEY("scale_attn_weights", FIELD_BOOLEAN, scale_by_head_dim), .default_value = "true"},
    {KEY("scale_attn_by_inverse_layer_idx", FIELD_BOOLEAN, scale_by_layer), .default_value = "false"},
    {KEY("reorder_and_upcast_attn", FIELD_BOOLEAN, upcast_attention), .default_value = "false"},
    {KEY("add_cross_attention", FIELD_BOOLEAN, has_cross_attention), .default_value = "false"},
    {KEY("tie_word_embeddings", FIELD_BOOLEAN, tie_embeddings), .default_value = "true"},
    {0},
};

bool gpt2_config_read(Model *model, const Node *node, Gpt2Config *config, Error *error)
{
    *config = (Gpt2Config){0};
    AttentionConfig *attention = &config->attention;
    if (!config_read(model, node, fields, config, error) ||
        !config_check_alias(node, "hidden_size", "n_embd", config->hidden_size, error) ||
        !config_check_alias(node, "num_hidden_layers", "n_layer", config->layer_count, error) ||
        !config_check_alias(node, "num_attention_heads", "n_head", attention->heads, error) ||
        !config_check_alias(node, "max_position_embeddings", "n_positions", config->context_length, error))
        return false;
    if (config->has_cross_attention)
        return FAIL_NODE(node_get(node, "add_cross_attention"), error, "is not supported; remove it");
    if (config->hidden_size % attention->heads)
        return FAIL_NODE(node, error, "needs n_embd (%lld) to be a multiple of n_head (%lld)",
                         (long long)config->hidden_size, (long long)attention->heads);
    if (!config->intermediate_size)
        config->intermediate_size = 4 * config->hidden_size;
    attention->kv_heads = attention->heads;
    attention->head_dim = config->hidden_size / attention->heads;
    config_record(model, fields, config, json_object());
    return config_check_heads(node, *attention, min_i64(config->intermediate_size, config->vocab_size), error);
}
