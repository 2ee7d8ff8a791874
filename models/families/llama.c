/* Llama (Touvron and others): pre-norm decoder blocks with RMSNorm, rotary positions, grouped queries and SwiGLU.
 * Mistral adds a sliding window, Qwen2 biases on Q, K and V, and Qwen3 a norm on each head of Q and K. Mixtral
 * (Jiang and others) has a mixture of experts in place of the feed-forward network. MiniMax-M2 has that too, norms
 * all of Q and all of K, and turns only a part of each head. */
#include "models/families/llama.h"

typedef struct {
    Parameter table;
} Embedding;

typedef struct {
    AttentionConfig heads;
    bool norms_heads;
    Norm attention_norm, mlp_norm;
    Linear qkv, output;
    Linear gate_up, down; /* unless it has experts */
    MoeLayer experts;
} Block;

typedef struct {
    Norm norm;
    Parameter weight;
} Head;

static HiddenStates embedding_forward(Pass *pass, const void *self, HiddenStates in)
{
    const Embedding *embedding = self;
    Tensor tokens = nn_embedding(pass, embedding->table);
    /* In LLaVA the rows of images come in. */
    return hidden_states_of(in.count ? nn_splice(pass, tokens, in.tensors[0]) : tokens);
}

static Tensor self_attention(Pass *pass, const Block *block, Tensor x)
{
    Tensor qkv = nn_project(pass, x, block->qkv);
    if (block->norms_heads)
        qkv = nn_qk_norm(pass, &block->heads, qkv);
    return nn_project(pass, nn_self_attention(pass, &block->heads, qkv), block->output);
}

static Tensor gated_mlp(Pass *pass, const Block *block, Tensor x)
{
    return nn_project(pass, nn_swiglu(pass, nn_project(pass, x, block->gate_up)), block->down);
}

static HiddenStates block_forward(Pass *pass, const void *self, HiddenStates in)
{
    const Block *block = self;
    Tensor x = in.tensors[0];
    Tensor attended = self_attention(pass, block, nn_norm(pass, x, &block->attention_norm));
    NormedSum mid = nn_add_norm(pass, x, attended, &block->mlp_norm);
    if (!block->experts.expert_count)
        return hidden_states_of(nn_add(pass, mid.sum, gated_mlp(pass, block, mid.normed)));
    MoeOutput mixed = nn_moe(pass, &block->experts, mid.normed, in.count > 1 ? in.tensors[1] : (Tensor){0});
    return (HiddenStates){mixed.expert_counts.data ? 2 : 1, {nn_add(pass, mid.sum, mixed.out), mixed.expert_counts}};
}

static HiddenStates head_forward(Pass *pass, const void *self, HiddenStates in)
{
    const Head *head = self;
    return nn_lm_head(pass, nn_norm(pass, in.tensors[0], &head->norm), head->weight);
}

static Norm norm_add(Model *model, const LlamaConfig *config, ParameterPart part, int64_t heads)
{
    ParameterSpec spec = {.parts = {{pool_format(model->pool, "%s.weight", part.name), part.rows}}, .init_mean = 1.0f};
    if (heads && config->variant == MINIMAX) {
        spec.parts[0].rows *= heads;
        spec.parallel_style = COLUMN_PARALLEL;
    } else {
        spec.shared_by_heads = heads;
    }
    return (Norm){model_add_parameter(model, spec), (float)config->norm_epsilon};
}

#define PART(name, rows) ((ParameterPart){pool_format(model->pool, "model.layers.%d." name, layer), rows})

static void attention_add(Model *model, const LlamaConfig *config, int layer, Block *block)
{
    AttentionConfig *heads = &block->heads;
    int64_t queries = heads->heads * heads->head_dim;
    int64_t keys = heads->kv_heads * heads->head_dim;
    float deviation = (float)config->deviation;
    ParameterSpec qkv = {
        .parts = {PART("self_attn.q_proj", queries), PART("self_attn.k_proj", keys), PART("self_attn.v_proj", keys)},
        .columns = config->hidden,
        .parallel_style = COLUMN_PARALLEL,
        .init_std = deviation};
    ParameterSpec output = {.parts = {PART("self_attn.o_proj", config->hidden)},
                            .columns = queries,
                            .parallel_style = ROW_PARALLEL,
                            .init_std = deviation};
    block->qkv = family_add_projection(model, qkv, config->attention_bias || config->variant == QWEN2);
    block->norms_heads = config->variant & (QWEN3 | MINIMAX);
    if (block->norms_heads) {
        heads->q_norm = norm_add(model, config, PART("self_attn.q_norm", heads->head_dim), heads->heads);
        heads->k_norm = norm_add(model, config, PART("self_attn.k_norm", heads->head_dim), heads->kv_heads);
    }
    block->output = family_add_projection(model, output, config->attention_bias);
}

static void mlp_add(Model *model, const LlamaConfig *config, int layer, Block *block)
{
    int64_t inner = config->intermediate;
    float deviation = (float)config->deviation;
    ParameterSpec gate_up = {.parts = {PART("mlp.gate_proj", inner), PART("mlp.up_proj", inner)},
                             .columns = config->hidden,
                             .parallel_style = COLUMN_PARALLEL,
                             .init_std = deviation};
    ParameterSpec down = {.parts = {PART("mlp.down_proj", config->hidden)},
                          .columns = inner,
                          .parallel_style = ROW_PARALLEL,
                          .init_std = deviation};
    block->gate_up = family_add_projection(model, gate_up, config->mlp_bias);
    block->down = family_add_projection(model, down, config->mlp_bias);
}

/* Named and stacked as transformers holds them in memory. */
static MoeLayer experts_add(Model *model, const LlamaConfig *config, int layer)
{
    MoeLayer experts = config->experts;
    int64_t count = experts.expert_count;
    float deviation = (float)config->deviation;
    ParameterSpec router = {
        .parts = {PART("mlp.gate.weight", count)}, .columns = config->hidden, .init_std = deviation};
    ParameterSpec correction = {
        .parts = {PART("mlp.e_score_correction_bias", count)}, .frozen = true, .keep_f32 = true};
    ParameterSpec gate_up = {.parts = {PART("mlp.experts.gate_up_proj", count * 2 * config->intermediate)},
                             .columns = config->hidden,
                             .parallel_style = COLUMN_PARALLEL,
                             .init_std = deviation,
                             .experts = count};
    ParameterSpec down = {.parts = {PART("mlp.experts.down_proj", count * config->hidden)},
                          .columns = config->intermediate,
                          .parallel_style = COLUMN_PARALLEL,
                          .init_std = deviation,
                          .experts = count};
    experts.is_last_layer = layer == config->layers - 1;
    experts.router = model_add_parameter(model, router);
    if (experts.has_correction_bias)
        experts.correction_bias = model_add_parameter(model, correction);
    experts.gate_up = model_add_parameter(model, gate_up);
    experts.down = model_add_parameter(model, down);
    return experts;
}

static bool block_add(Model *model, const LlamaConfig *config, int layer, Error *error)
{
    Block *block = POOL_NEW(model->pool, Block, 1);
    if (!llama_config_heads(config, layer, &block->heads, error))
        return false;
    int64_t keys = block->heads.kv_heads * block->heads.head_dim;
    model_add_unit(model,
                   (Unit){.forward = block_forward, .self = block, .is_layer = true, .kv_cache_width = 2 * keys});
    block->attention_norm = norm_add(model, config, PART("input_layernorm", config->hidden), 0);
    attention_add(model, config, layer, block);
    block->mlp_norm = norm_add(model, config, PART("post_attention_layernorm", config->hidden), 0);
    if (config->experts.expert_count)
        block->experts = experts_add(model, config, layer);
    else
        mlp_add(model, config, layer, block);
    return true;
}

static Parameter table_add(Model *model, const LlamaConfig *config, const char *name)
{
    return model_add_parameter(model, (ParameterSpec){.parts = {{name, config->vocabulary}},
                                                      .columns = config->hidden,
                                                      .parallel_style = COLUMN_PARALLEL,
                                                      .init_std = (float)config->deviation});
}

bool llama_add_units(Model *model, const LlamaConfig *config, Error *error)
{
    model->leaves = config->heads.kv_heads;
    model->vocab_size = config->vocabulary;
    model->context_length = config->context_length;
    model->hidden_size = config->hidden;
    model->rope = config->rotary;

    Embedding *embedding = POOL_NEW(model->pool, Embedding, 1);
    model_add_unit(model, (Unit){.forward = embedding_forward, .self = embedding});
    embedding->table = table_add(model, config, "model.embed_tokens.weight");

    for (int layer = 0; layer < config->layers; layer++)
        if (!block_add(model, config, layer, error))
            return false;

    Head *head = POOL_NEW(model->pool, Head, 1);
    model_add_unit(model, (Unit){.forward = head_forward, .self = head});
    head->norm = norm_add(model, config, (ParameterPart){"model.norm", config->hidden}, 0);
    head->weight =
        config->tied ? model_share_parameter(model, embedding->table) : table_add(model, config, "lm_head.weight");
    return true;
}

bool llama_build(Model *model, const Node *node, int variant, Error *error)
{
    LlamaConfig config;
    return llama_config_read(model, node, variant, &config, error) && llama_add_units(model, &config, error);
}
