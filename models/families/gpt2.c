/* GPT-2 (Radford and others): pre-norm decoder blocks with LayerNorm, learned positions, biases, GELU and dropout. */
#include <math.h>

#include "models/families/blocks/gpt_layer.h"

typedef struct {
    Parameter tokens, positions;
    double dropout;
} Embedding;

typedef struct {
    Norm norm;
    Parameter weight;
} Head;

static HiddenStates embedding_forward(Pass *pass, const void *self, HiddenStates in)
{
    const Embedding *embedding = self;
    Tensor tokens = nn_embedding(pass, embedding->tokens);
    Tensor positions = nn_position_embedding(pass, embedding->positions);
    return hidden_states_of(nn_dropout(pass, nn_add(pass, tokens, positions), embedding->dropout));
}

static HiddenStates head_forward(Pass *pass, const void *self, HiddenStates in)
{
    const Head *head = self;
    return nn_lm_head(pass, nn_norm(pass, in.tensors[0], &head->norm), head->weight);
}

typedef struct {
    int64_t vocabulary, positions, hidden, layers, inner;
    AttentionConfig heads;
    double residual_dropout, embedding_dropout, norm_epsilon, deviation;
    bool tied, scales, scales_by_layer, reorders, crosses;
    int activation;
} Config;

#define AT(member) offsetof(Config, member)

static const Field config_fields[] = {
    {FIELD("vocab_size", FIELD_INTEGER, AT(vocabulary)), .default_value = "50257", .min = 1, .max = 0x1p24},
    {FIELD("n_positions", FIELD_INTEGER, AT(positions)), .default_value = "1024", .min = 1, .max = 0x1p24},
    {FIELD("n_embd", FIELD_INTEGER, AT(hidden)), .default_value = "768", .min = 1, .max = 0x1p17},
    {FIELD("n_layer", FIELD_INTEGER, AT(layers)), .default_value = "12", .min = 1, .max = 1024},
    {FIELD("n_head", FIELD_INTEGER, AT(heads.heads)), .default_value = "12", .min = 1, .max = MAX_HEADS},
    {FIELD("n_inner", FIELD_INTEGER, AT(inner)), .min = 1, .max = 0x1p20},
    {FIELD("activation_function", FIELD_CHOICE, AT(activation)), .default_value = "gelu_new",
     .choices = family_activations},
    {FIELD("resid_pdrop", FIELD_REAL, AT(residual_dropout)), .default_value = "0.1", .max = 0.999},
    {FIELD("embd_pdrop", FIELD_REAL, AT(embedding_dropout)), .default_value = "0.1", .max = 0.999},
    {FIELD("attn_pdrop", FIELD_REAL, AT(heads.dropout)), .default_value = "0.1", .max = 0.999},
    {FIELD("layer_norm_epsilon", FIELD_REAL, AT(norm_epsilon)), .default_value = "1e-5", .max = 1},
    {FIELD("initializer_range", FIELD_REAL, AT(deviation)), .default_value = "0.02", .min = 1e-30, .max = 1e30},
    {FIELD("scale_attn_weights", FIELD_BOOLEAN, AT(scales)), .default_value = "true"},
    {FIELD("scale_attn_by_inverse_layer_idx", FIELD_BOOLEAN, AT(scales_by_layer)), .default_value = "false"},
    {FIELD("reorder_and_upcast_attn", FIELD_BOOLEAN, AT(reorders)),
     .default_value = "false"}, /* scores are floats anyway */
    {FIELD("add_cross_attention", FIELD_BOOLEAN, AT(crosses)), .default_value = "false"},
    {FIELD("tie_word_embeddings", FIELD_BOOLEAN, AT(tied)), .default_value = "true"},
    {0},
};

static bool config_read(Model *model, const Node *node, Config *config, Error *error)
{
    if (!family_read_config(model, node, config_fields, config, error) ||
        !family_check_alias(node, "hidden_size", "n_embd", config->hidden, error) ||
        !family_check_alias(node, "num_hidden_layers", "n_layer", config->layers, error) ||
        !family_check_alias(node, "num_attention_heads", "n_head", config->heads.heads, error) ||
        !family_check_alias(node, "max_position_embeddings", "n_positions", config->positions, error))
        return false;
    if (config->crosses)
        return FAIL_NODE(node_get(node, "add_cross_attention"), error, "is not supported; remove it");
    if (config->hidden % config->heads.heads)
        return FAIL_NODE(node, error, "needs n_embd (%lld) to be a multiple of n_head (%lld)",
                         (long long)config->hidden, (long long)config->heads.heads);
    config->inner = config->inner ? config->inner : 4 * config->hidden;
    config->heads.kv_heads = config->heads.heads;
    config->heads.head_dim = config->hidden / config->heads.heads;
    family_record_config(model, config_fields, config, json_object());
    return family_check_heads(node, config->heads, min_i64(config->inner, config->vocabulary), error);
}

static void block_add(Model *model, const Config *config, int layer)
{
    PlainSpec spec = {
        .prefix = pool_format(model->pool, "model.layers.%d.", layer),
        .names = {.attention_norm = "input_layernorm",
                  .mlp_norm = "post_attention_layernorm",
                  .attention = "self_attn.",
                  .mlp = "mlp."},
        .heads = config->heads,
        .hidden = config->hidden,
        .inner = config->inner,
        .activation = family_activation(config->activation),
        .biases_qkv = true,
        .dropout = config->residual_dropout,
        .norm_epsilon = config->norm_epsilon,
        .deviation = config->deviation,
        /* What writes to the residual stream starts smaller, the more of them there are. */
        .residual_deviation = config->deviation / sqrt(2.0 * (double)config->layers),
    };
    spec.heads.scale =
        (config->scales ? 1.0 / sqrt((double)config->heads.head_dim) : 1.0) / (config->scales_by_layer ? layer + 1 : 1);
    PlainBlock *block = POOL_NEW(model->pool, PlainBlock, 1);
    model_add_unit(
        model,
        (Unit){.forward = plain_block_forward, .self = block, .is_layer = true, .kv_cache_width = 2 * config->hidden});
    *block = plain_block_add(model, &spec);
}

static Parameter table_add(Model *model, const Config *config, ParameterPart part, ParallelStyle cut)
{
    return model_add_parameter(model, (ParameterSpec){.parts = {part},
                                                      .columns = config->hidden,
                                                      .parallel_style = cut,
                                                      .init_std = (float)config->deviation});
}

bool gpt2_build(Model *model, const Node *node, int variant, Error *error)
{
    Config config = {0};
    if (!config_read(model, node, &config, error))
        return false;
    model->leaves = config.heads.heads;
    model->vocab_size = config.vocabulary;
    model->context_length = config.positions;
    model->has_learned_positions = true;
    model->hidden_size = config.hidden;

    Embedding *embedding = POOL_NEW(model->pool, Embedding, 1);
    model_add_unit(model, (Unit){.forward = embedding_forward, .self = embedding});
    embedding->tokens =
        table_add(model, &config, (ParameterPart){"model.embed_tokens.weight", config.vocabulary}, COLUMN_PARALLEL);
    embedding->positions =
        table_add(model, &config, (ParameterPart){"model.embed_positions.weight", config.positions}, REPLICATED);
    embedding->dropout = config.embedding_dropout;

    for (int layer = 0; layer < config.layers; layer++)
        block_add(model, &config, layer);

    Head *head = POOL_NEW(model->pool, Head, 1);
    model_add_unit(model, (Unit){.forward = head_forward, .self = head});
    head->norm = family_add_layer_norm(model, (ParameterPart){"model.norm", config.hidden}, config.norm_epsilon);
    head->weight =
        config.tied ? model_share_parameter(model, embedding->tokens)
                    : table_add(model, &config, (ParameterPart){"lm_head.weight", config.vocabulary}, COLUMN_PARALLEL);
    return true;
}
