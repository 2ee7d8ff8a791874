/* Llama (Touvron and others): a pre-norm decoder with RMSNorm, RoPE, grouped-query attention (GQA) and SwiGLU.
 * The forward pass comes first, then the parameters. Nothing here mentions ranks, devices or the backward pass: the ops
 * see to those. */
#include "models/families/llama.h"

typedef struct {
    Parameter table; /* [vocab, hidden] */
} LlamaEmbedding;

typedef struct {
    Norm attention_norm;
    LlamaAttention attention;
    Norm mlp_norm;
    LlamaMlp mlp;
} LlamaLayer;

typedef struct {
    Norm norm;
    Parameter weight; /* [vocab, hidden] */
} LlamaHead;

static HiddenStates embedding_forward(Pass *pass, const void *self, HiddenStates in)
{
    const LlamaEmbedding *embedding = self;
    Tensor x = nn_embedding(pass, embedding->table); /* [tokens, hidden] */
    if (in.count)
        x = nn_splice(pass, x, in.tensors[0]); /* LLaVA's images */
    return hidden_states_of(x);
}

Tensor llama_attention(Pass *pass, const LlamaAttention *attention, Tensor x)
{
    Tensor qkv = nn_linear(pass, x, attention->qkv); /* [tokens, (heads + 2 * kv_heads) * head_dim] */
    Tensor attended = nn_self_attention(pass, &attention->config, qkv); /* [tokens, heads * head_dim] */
    return nn_linear(pass, attended, attention->output);                /* [tokens, hidden] */
}

Tensor llama_mlp(Pass *pass, const LlamaMlp *mlp, Tensor x)
{
    Tensor gate_up = nn_linear(pass, x, mlp->gate_up); /* [tokens, 2 * intermediate] */
    Tensor activated = nn_swiglu(pass, gate_up);       /* [tokens, intermediate] */
    return nn_linear(pass, activated, mlp->down);      /* [tokens, hidden] */
}

/* h = x + attention(norm(x)); out = h + mlp(norm(h)) */
static HiddenStates layer_forward(Pass *pass, const void *self, HiddenStates in)
{
    const LlamaLayer *layer = self;
    Tensor x = in.tensors[0]; /* [tokens, hidden] */
    Tensor attended = llama_attention(pass, &layer->attention, nn_norm(pass, x, &layer->attention_norm));
    NormedSum h = nn_add_norm(pass, x, attended, &layer->mlp_norm);
    Tensor out = nn_add(pass, h.sum, llama_mlp(pass, &layer->mlp, h.normed));
    return hidden_states_of(out);
}

static HiddenStates head_forward(Pass *pass, const void *self, HiddenStates in)
{
    const LlamaHead *head = self;
    Tensor x = nn_norm(pass, in.tensors[0], &head->norm);
    return nn_lm_head(pass, x, head->weight); /* the loss, or in inference [wanted tokens, vocab] */
}

const char *llama_module_name(Model *model, int index, const char *module)
{
    return pool_format(model->pool, "model.layers.%d.%s", index, module);
}

Norm llama_add_norm(Model *model, const LlamaConfig *config, int index, const char *module)
{
    return rms_norm_add(model, llama_module_name(model, index, module), config->hidden_size, config->norm_eps);
}

Linear llama_add_qkv(Model *model, const LlamaConfig *config, int index)
{
    int64_t q_size = config->attention.heads * config->attention.head_dim;
    int64_t kv_size = config->attention.kv_heads * config->attention.head_dim;
    ParameterSpec weight = {
        .parts = {{llama_module_name(model, index, "self_attn.q_proj"), q_size},
                  {llama_module_name(model, index, "self_attn.k_proj"), kv_size},
                  {llama_module_name(model, index, "self_attn.v_proj"), kv_size}},
        .columns = config->hidden_size,
        .parallel_style = COLUMN_PARALLEL,
        .init_std = (float)config->init_std,
    };
    return linear_add(model, weight, config->attention_bias || config->qkv_bias);
}

Linear llama_add_attention_output(Model *model, const LlamaConfig *config, int index)
{
    ParameterSpec weight = {
        .parts = {{llama_module_name(model, index, "self_attn.o_proj"), config->hidden_size}},
        .columns = config->attention.heads * config->attention.head_dim,
        .parallel_style = ROW_PARALLEL,
        .init_std = (float)config->init_std,
    };
    return linear_add(model, weight, config->attention_bias);
}

LlamaAttention llama_add_attention(Model *model, const LlamaConfig *config, int index)
{
    LlamaAttention attention = {.config = llama_config_attention(config, index)};
    attention.qkv = llama_add_qkv(model, config, index);
    attention.output = llama_add_attention_output(model, config, index);
    return attention;
}

LlamaMlp llama_add_mlp(Model *model, const LlamaConfig *config, int index)
{
    ParameterSpec gate_up = {
        .parts = {{llama_module_name(model, index, "mlp.gate_proj"), config->intermediate_size},
                  {llama_module_name(model, index, "mlp.up_proj"), config->intermediate_size}},
        .columns = config->hidden_size,
        .parallel_style = COLUMN_PARALLEL,
        .init_std = (float)config->init_std,
    };
    ParameterSpec down = {
        .parts = {{llama_module_name(model, index, "mlp.down_proj"), config->hidden_size}},
        .columns = config->intermediate_size,
        .parallel_style = ROW_PARALLEL,
        .init_std = (float)config->init_std,
    };
    LlamaMlp mlp;
    mlp.gate_up = linear_add(model, gate_up, config->mlp_bias);
    mlp.down = linear_add(model, down, config->mlp_bias);
    return mlp;
}

Unit llama_layer_unit(const LlamaConfig *config, UnitForward *forward, const void *layer)
{
    return (Unit){
        .forward = forward,
        .self = layer,
        .outputs = {{OUTPUT_TOKENS, config->hidden_size}},
        .is_layer = true,
        .kv_cache_width = 2 * config->attention.kv_heads * config->attention.head_dim,
    };
}

void llama_add_layer(Model *model, const LlamaConfig *config, int index)
{
    LlamaLayer *layer = POOL_NEW(model->pool, LlamaLayer, 1);
    model_add_unit(model, llama_layer_unit(config, layer_forward, layer));
    layer->attention_norm = llama_add_norm(model, config, index, "input_layernorm");
    layer->attention = llama_add_attention(model, config, index);
    layer->mlp_norm = llama_add_norm(model, config, index, "post_attention_layernorm");
    layer->mlp = llama_add_mlp(model, config, index);
}

void llama_add_decoder(Model *model, const LlamaConfig *config, LayerAdd *add_layer)
{
    int64_t vocab = config->vocab_size;
    int64_t hidden = config->hidden_size;
    model->leaves = config->attention.kv_heads;
    model->vocab_size = vocab;
    model->hidden_size = hidden;
    model->context_length = config->context_length;
    model->rope = config->rope;

    LlamaEmbedding *embedding = POOL_NEW(model->pool, LlamaEmbedding, 1);
    model_add_unit(model,
                   (Unit){.forward = embedding_forward, .self = embedding, .outputs = {{OUTPUT_TOKENS, hidden}}});
    embedding->table = vocab_table_add(model, "model.embed_tokens.weight", vocab, hidden, config->init_std);

    for (int index = 0; index < config->layer_count; index++)
        add_layer(model, config, index);

    LlamaHead *head = POOL_NEW(model->pool, LlamaHead, 1);
    model_add_unit(model, (Unit){.forward = head_forward, .self = head});
    head->norm = rms_norm_add(model, "model.norm", hidden, config->norm_eps);
    if (config->tie_embeddings)
        head->weight = model_share_parameter(model, embedding->table);
    else
        head->weight = vocab_table_add(model, "lm_head.weight", vocab, hidden, config->init_std);
}

bool llama_build_with(Model *model, const Node *node, LlamaConfigRead *read, LayerAdd *add_layer, Error *error)
{
    LlamaConfig config;
    if (!read(model, node, &config, error))
        return false;
    llama_add_decoder(model, &config, add_layer);
    return true;
}

bool llama_config_read(Model *model, const Node *node, LlamaConfig *config, Error *error)
{
    static const Field fields[] = {
        {LLAMA_FIELD("attention_bias", FIELD_BOOLEAN, attention_bias), .default_value = "false"},
        {LLAMA_FIELD("mlp_bias", FIELD_BOOLEAN, mlp_bias), .default_value = "false"},
        {0},
    };
    *config = llama_config_defaults();
    return llama_config_parse(model, node, fields, config, error);
}

bool llama_build(Model *model, const Node *node, Error *error)
{
    return llama_build_with(model, node, llama_config_read, llama_add_layer, error);
}
