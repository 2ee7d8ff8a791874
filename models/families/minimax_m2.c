/* MiniMax-M2: Mixtral with QK-norm across all heads, RoPE on only a part of each head, and a sigmoid router with a
 * correction bias. */
#include <string.h>

#include "models/families/llama.h"

typedef struct {
    Norm attention_norm;
    QkNormAttention attention;
    Norm moe_norm;
    MoeLayer moe;
} MinimaxLayer;

static HiddenStates layer_forward(Pass *pass, const void *self, HiddenStates in)
{
    const MinimaxLayer *layer = self;
    Tensor x = in.tensors[0]; /* [tokens, hidden] */
    Tensor attended = qk_norm_attention(pass, &layer->attention, nn_norm(pass, x, &layer->attention_norm));
    NormedSum h = nn_add_norm(pass, x, attended, &layer->moe_norm);
    return mixtral_moe_residual(pass, &layer->moe, h, in);
}

/* The weight is [heads * head_dim], and is partitioned with the heads. */
static Norm all_heads_norm_add(Model *model, const LlamaConfig *config, const char *name, int64_t heads)
{
    ParameterSpec weight = {
        .parts = {{name, heads * config->attention.head_dim}},
        .parallel_style = COLUMN_PARALLEL,
        .init_mean = 1.0f,
    };
    return (Norm){.weight = model_add_parameter(model, weight), .eps = (float)config->norm_eps};
}

static void minimax_add_layer(Model *model, const LlamaConfig *config, int index)
{
    MinimaxLayer *layer = POOL_NEW(model->pool, MinimaxLayer, 1);
    model_add_unit(model, mixtral_layer_unit(config, index, layer_forward, layer));
    layer->attention_norm = llama_add_norm(model, config, index, "input_layernorm");
    layer->attention = qk_norm_attention_add(model, config, index, all_heads_norm_add);
    layer->moe_norm = llama_add_norm(model, config, index, "post_attention_layernorm");
    layer->moe = mixtral_add_moe(model, config, index);
}

/* A list must have the value throughout. */
static bool fixed_value_check(const Node *node, const char *value, Error *error)
{
    if (node->kind == NODE_LIST) {
        for (int i = 0; i < node->count; i++)
            if (!fixed_value_check(node->children[i], value, error))
                return false;
        return true;
    }
    if (node->kind != NODE_SCALAR || strcmp(node->text, value) != 0)
        return FAIL_NODE(node, error, "is supported only as %s", value);
    return true;
}

/* MiniMax's own configs have these keys. transformers ignores them, and computes what these values ask for. */
static bool fixed_keys_check(const Node *node, Error *error)
{
    static const struct {
        const char *key, *value;
    } fixed[] = {
        {"scoring_func", "sigmoid"},   {"use_routing_bias", "true"},      {"use_qk_norm", "true"},
        {"qk_norm_type", "per_layer"}, {"shared_intermediate_size", "0"}, {"attn_type_list", "1"},
        {"sliding_window", "null"},
    };
    for (int i = 0; i < COUNT_OF(fixed); i++) {
        const Node *given = node_get(node, fixed[i].key);
        if (given && !fixed_value_check(given, fixed[i].value, error))
            return false;
    }
    return true;
}

static bool minimax_config_read(Model *model, const Node *node, LlamaConfig *config, Error *error)
{
    static const Field fields[] = {
        {LLAMA_FIELD("rotary_dim", FIELD_INTEGER, rotary_dim), .min = 2, .max = MAX_HEAD_DIM},
        {0},
    };
    *config = llama_config_defaults();
    config->context_length = 196608;
    config->default_kv_heads = 8;
    config->attention.head_dim = 128;
    config->rope = (RopeConfig){.theta = 5e6, .may_be_partial = true};
    config->moe = (MoeLayer){.expert_count = 256, .top_k = 8, .scoring = SCORING_SIGMOID, .has_correction_bias = true};
    return llama_config_parse(model, node, config_fields_join(model->pool, fields, moe_fields), config, error) &&
           fixed_keys_check(node, error);
}

bool minimax_m2_build(Model *model, const Node *node, Error *error)
{
    return llama_build_with(model, node, minimax_config_read, minimax_add_layer, error);
}
