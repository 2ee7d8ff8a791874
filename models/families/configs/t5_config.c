#include "models/families/configs/t5_config.h"

#include <string.h>

#define KEY(key, type, member) FIELD(key, type, offsetof(T5Config, member))

static const Field fields[] = {
    {KEY("vocab_size", FIELD_INTEGER, vocab_size), .default_value = "32128", .min = 1, .max = 0x1p24},
    {KEY("d_model", FIELD_INTEGER, hidden_size), .default_value = "512", .min = 1, .max = 0x1p17},
    {KEY("d_kv", FIELD_INTEGER, attention.head_dim), .default_value = "64", .min = 1, .max = 0x1p17},
    {KEY("d_ff", FIELD_INTEGER, intermediate_size), .default_value = "2048", .min = 1, .max = 0x1p20},
    {KEY("num_layers", FIELD_INTEGER, encoder_layers), .default_value = "6", .min = 1, .max = 1024},
    {KEY("num_decoder_layers", FIELD_INTEGER, decoder_layers), .min = 1, .max = 1024},
    {KEY("num_heads", FIELD_INTEGER, attention.heads), .default_value = "8", .min = 1, .max = MAX_HEADS},
    {KEY("relative_attention_num_buckets", FIELD_INTEGER, relative_position.bucket_count), .default_value = "32",
     .min = 4, .max = 4096},
    {KEY("relative_attention_max_distance", FIELD_INTEGER, relative_position.max_distance), .default_value = "128",
     .min = 1, .max = 0x1p16},
    {KEY("n_positions", FIELD_INTEGER, context_length), .default_value = "512", .min = 1, .max = 0x1p24},
    {KEY("dropout_rate", FIELD_REAL, attention.dropout), .default_value = "0.1", .max = 0.999},
    {KEY("classifier_dropout", FIELD_REAL, classifier_dropout), .default_value = "0", .max = 1},
    {KEY("layer_norm_epsilon", FIELD_REAL, norm_eps), .default_value = "1e-6", .max = 1},
    {KEY("initializer_factor", FIELD_REAL, init_factor), .default_value = "1", .min = 1e-30, .max = 1e30},
    {KEY("feed_forward_proj", FIELD_STRING, feed_forward_proj), .default_value = "relu"},
    {KEY("dense_act_fn", FIELD_CHOICE, activation), .choices = activation_names},
    {KEY("is_gated_act", FIELD_BOOLEAN, is_gated)},
    {KEY("tie_word_embeddings", FIELD_BOOLEAN, tie_embeddings), .default_value = "true"},
    {KEY("scale_decoder_outputs", FIELD_BOOLEAN, scale_decoder_outputs)},
    {KEY("decoder_start_token_id", FIELD_INTEGER, decoder_start_token), .default_value = "0", .max = 0x1p24},
    {KEY("is_encoder_decoder", FIELD_BOOLEAN, is_encoder_decoder), .default_value = "true"},
    {KEY("is_decoder", FIELD_BOOLEAN, is_decoder), .default_value = "false"},
    {0},
};

/* feed_forward_proj is an activation's name, perhaps after "gated-". As in transformers, is_gated_act and dense_act_fn
 * overrule it where they are given. */
static bool mlp_resolve(const Node *node, T5Config *config, Error *error)
{
    static const char prefix[] = "gated-";
    const char *name = config->feed_forward_proj;
    bool has_prefix = strncmp(name, prefix, strlen(prefix)) == 0;
    if (!node_get(node, "is_gated_act"))
        config->is_gated = has_prefix;
    if (node_get(node, "dense_act_fn"))
        return true;

    /* A copy of the given node keeps its place in the file for an error. */
    const Node *given = node_get(node, "feed_forward_proj");
    Node activation = given ? *given : (Node){.kind = NODE_SCALAR};
    activation.text = has_prefix ? name + strlen(prefix) : name;
    if (strcmp(name, "gated-gelu") == 0)
        activation.text = "gelu_new";
    return field_read(&activation, &(Field){.type = FIELD_CHOICE, .choices = activation_names}, &config->activation,
                      error);
}

bool t5_config_read(Model *model, const Node *node, T5Config *config, Error *error)
{
    *config = (T5Config){0};
    AttentionConfig *attention = &config->attention;
    if (!config_read(model, node, fields, config, error) || !mlp_resolve(node, config, error) ||
        !config_check_alias(node, "hidden_size", "d_model", config->hidden_size, error) ||
        !config_check_alias(node, "num_hidden_layers", "num_layers", config->encoder_layers, error) ||
        !config_check_alias(node, "num_attention_heads", "num_heads", attention->heads, error) ||
        !config_check_alias(node, "head_dim", "d_kv", attention->head_dim, error))
        return false;
    RelativePositionConfig relative = config->relative_position;
    if (relative.max_distance <= relative.bucket_count / 2)
        return FAIL_NODE(
            node, error,
            "needs relative_attention_max_distance (%lld) to exceed half of relative_attention_num_buckets (%lld)",
            (long long)relative.max_distance, (long long)relative.bucket_count);
    if (config->decoder_start_token >= config->vocab_size)
        return FAIL_NODE(node_get(node, "decoder_start_token_id"), error, "must be below vocab_size, %lld",
                         (long long)config->vocab_size);
    if (!config->decoder_layers)
        config->decoder_layers = config->encoder_layers;
    if (!node_get(node, "scale_decoder_outputs"))
        config->scale_decoder_outputs = config->tie_embeddings;
    attention->kv_heads = attention->heads;
    attention->scale = 1.0;
    /* T5ForConditionalGeneration sets these two for each stack, whatever the config says. */
    config->is_encoder_decoder = true;
    config->is_decoder = false;
    config_record(model, fields, config, json_object());
    /* Positions are relative, so their number changes no result. */
    json_object_del(model->settings, "n_positions");
    return config_check_heads(node, *attention, min_i64(config->intermediate_size, config->vocab_size), error);
}
