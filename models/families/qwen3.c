/* Qwen3 (Yang and others): Llama with QK-norm, an RMSNorm on each head of the queries and the keys before RoPE. */
#include "models/families/llama.h"

typedef struct {
    Norm attention_norm;
    QkNormAttention attention;
    Norm mlp_norm;
    LlamaMlp mlp;
} Qwen3Layer;

Tensor qk_norm_attention(Pass *pass, const QkNormAttention *block, Tensor x)
{
    const LlamaAttention *attention = &block->attention;
    Tensor qkv = nn_linear(pass, x, attention->qkv); /* [tokens, (heads + 2 * kv_heads) * head_dim] */
    qkv = nn_qk_norm(pass, &attention->config, &block->norm, qkv);
    Tensor attended = nn_self_attention(pass, &attention->config, qkv); /* [tokens, heads * head_dim] */
    return nn_linear(pass, attended, attention->output);                /* [tokens, hidden] */
}

static HiddenStates layer_forward(Pass *pass, const void *self, HiddenStates in)
{
    const Qwen3Layer *layer = self;
    Tensor x = in.tensors[0]; /* [tokens, hidden] */
    Tensor attended = qk_norm_attention(pass, &layer->attention, nn_norm(pass, x, &layer->attention_norm));
    NormedSum h = nn_add_norm(pass, x, attended, &layer->mlp_norm);
    Tensor out = nn_add(pass, h.sum, llama_mlp(pass, &layer->mlp, h.normed));
    return hidden_states_of(out);
}

QkNormAttention qk_norm_attention_add(Model *model, const LlamaConfig *config, int index, HeadNormAdd *add_norm)
{
    QkNormAttention block = {.attention = {.config = llama_config_attention(config, index)}};
    const char *q_name = llama_module_name(model, index, "self_attn.q_norm.weight");
    const char *k_name = llama_module_name(model, index, "self_attn.k_norm.weight");
    block.attention.qkv = llama_add_qkv(model, config, index);
    block.norm.q = add_norm(model, config, q_name, config->attention.heads);
    block.norm.k = add_norm(model, config, k_name, config->attention.kv_heads);
    block.attention.output = llama_add_attention_output(model, config, index);
    return block;
}

/* All heads share one weight of [head_dim]. */
static Norm head_norm_add(Model *model, const LlamaConfig *config, const char *name, int64_t heads)
{
    ParameterSpec weight = {.parts = {{name, config->attention.head_dim}}, .init_mean = 1.0f, .shared_by_heads = heads};
    return (Norm){.weight = model_add_parameter(model, weight), .eps = (float)config->norm_eps};
}

void qwen3_add_layer(Model *model, const LlamaConfig *config, int index)
{
    Qwen3Layer *layer = POOL_NEW(model->pool, Qwen3Layer, 1);
    model_add_unit(model, llama_layer_unit(config, layer_forward, layer));
    layer->attention_norm = llama_add_norm(model, config, index, "input_layernorm");
    layer->attention = qk_norm_attention_add(model, config, index, head_norm_add);
    layer->mlp_norm = llama_add_norm(model, config, index, "post_attention_layernorm");
    layer->mlp = llama_add_mlp(model, config, index);
}

bool qwen3_config_read(Model *model, const Node *node, LlamaConfig *config, Error *error)
{
    static const Field fields[] = {
        {LLAMA_FIELD("attention_bias", FIELD_BOOLEAN, attention_bias), .default_value = "false"},
        {0},
    };
    *config = llama_config_defaults();
    config->context_length = 32768;
    config->default_kv_heads = 32;
    config->attention.head_dim = 128;
    config->attention.sliding_window = 4096;
    return llama_config_parse(model, node, config_fields_join(model->pool, fields, qwen_window_fields), config, error);
}

bool qwen3_build(Model *model, const Node *node, Error *error)
{
    return llama_build_with(model, node, qwen3_config_read, qwen3_add_layer, error);
}
