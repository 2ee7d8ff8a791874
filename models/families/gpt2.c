/* GPT-2 (Radford and others): a pre-norm decoder with LayerNorm, learned positions, biases, GELU and dropout. Its layer
 * is in blocks/gpt_layer.c. */
#include <math.h>

#include "models/families/blocks/gpt_layer.h"
#include "models/families/configs/gpt2_config.h"
#include "models/families/registry.h"

typedef struct {
    Parameter tokens;    /* [vocab, hidden] */
    Parameter positions; /* [context length, hidden] */
    double dropout;
} Gpt2Embedding;

typedef struct {
    Norm norm;
    Parameter weight; /* [vocab, hidden] */
} Gpt2Head;

static HiddenStates embedding_forward(Pass *pass, const void *self, HiddenStates in)
{
    const Gpt2Embedding *embedding = self;
    Tensor tokens = nn_embedding(pass, embedding->tokens); /* [tokens, hidden] */
    Tensor positions = nn_position_embedding(pass, embedding->positions);
    return hidden_states_of(nn_dropout(pass, nn_add(pass, tokens, positions), embedding->dropout));
}

static HiddenStates head_forward(Pass *pass, const void *self, HiddenStates in)
{
    const Gpt2Head *head = self;
    Tensor x = nn_norm(pass, in.tensors[0], &head->norm);
    return nn_lm_head(pass, x, head->weight);
}

static double attention_scale(const Gpt2Config *config, int index)
{
    double scale = config->scale_by_head_dim ? 1.0 / sqrt((double)config->attention.head_dim) : 1.0;
    return config->scale_by_layer ? scale / (index + 1) : scale;
}

static void layer_add(Model *model, const Gpt2Config *config, int index)
{
    GptLayerConfig layer_config = {
        .layer_prefix = pool_format(model->pool, "model.layers.%d.", index),
        .attention_norm_name = "input_layernorm",
        .mlp_norm_name = "post_attention_layernorm",
        .attention_prefix = "self_attn.",
        .mlp_prefix = "mlp.",
        .attention = config->attention,
        .hidden_size = config->hidden_size,
        .intermediate_size = config->intermediate_size,
        .activation = activation_from_choice(config->activation),
        .qkv_bias = true,
        .dropout = config->residual_dropout,
        .norm_eps = config->norm_eps,
        .init_std = config->init_std,
        /* The more matrices write to the residual stream, the smaller each starts. */
        .residual_init_std = config->init_std / sqrt(2.0 * (double)config->layer_count),
    };
    layer_config.attention.scale = attention_scale(config, index);
    GptLayer *layer = POOL_NEW(model->pool, GptLayer, 1);
    model_add_unit(model, (Unit){
                              .forward = gpt_layer_forward,
                              .self = layer,
                              .outputs = {{OUTPUT_TOKENS, config->hidden_size}},
                              .is_layer = true,
                              .kv_cache_width = 2 * config->hidden_size,
                          });
    *layer = gpt_layer_add(model, &layer_config);
}

static const Gpt2Embedding *embedding_add(Model *model, const Gpt2Config *config)
{
    int64_t hidden = config->hidden_size;
    ParameterSpec positions = {
        .parts = {{"model.embed_positions.weight", config->context_length}},
        .columns = hidden,
        .init_std = (float)config->init_std,
    };
    Gpt2Embedding *embedding = POOL_NEW(model->pool, Gpt2Embedding, 1);
    model_add_unit(model,
                   (Unit){.forward = embedding_forward, .self = embedding, .outputs = {{OUTPUT_TOKENS, hidden}}});
    embedding->tokens =
        vocab_table_add(model, "model.embed_tokens.weight", config->vocab_size, hidden, config->init_std);
    embedding->positions = model_add_parameter(model, positions);
    embedding->dropout = config->embedding_dropout;
    return embedding;
}

bool gpt2_build(Model *model, const Node *node, Error *error)
{
    Gpt2Config config;
    if (!gpt2_config_read(model, node, &config, error))
        return false;
    model->leaves = config.attention.heads;
    model->vocab_size = config.vocab_size;
    model->hidden_size = config.hidden_size;
    model->context_length = config.context_length;
    model->has_learned_positions = true;

    const Gpt2Embedding *embedding = embedding_add(model, &config);
    for (int index = 0; index < config.layer_count; index++)
        layer_add(model, &config, index);

    Gpt2Head *head = POOL_NEW(model->pool, Gpt2Head, 1);
    model_add_unit(model, (Unit){.forward = head_forward, .self = head});
    head->norm = layer_norm_add(model, "model.norm", config.hidden_size, config.norm_eps);
    if (config.tie_embeddings)
        head->weight = model_share_parameter(model, embedding->tokens);
    else
        head->weight = vocab_table_add(model, "lm_head.weight", config.vocab_size, config.hidden_size, config.init_std);
    return true;
}
