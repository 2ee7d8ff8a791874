/* Llama (Touvron and others): pre-norm decoder blocks with RMSNorm, rotary positions, grouped queries and SwiGLU. */
#include "models/families/families.h"
#include "models/nn/ops.h"

typedef struct {
    Parameter table;
} Embedding;

typedef struct {
    Heads heads;
    Norm attention_norm, mlp_norm;
    Parameter qkv, output, gate_up, down;
} Block;

typedef struct {
    Norm norm;
    Parameter weight;
} Head;

static Boundary embedding_forward(Pass *pass, const void *self, Boundary in)
{
    const Embedding *embedding = self;
    return boundary_of(nn_embed(pass, embedding->table));
}

static Tensor self_attention(Pass *pass, const Block *block, Tensor x)
{
    return nn_linear(pass, nn_self_attention(pass, &block->heads, nn_linear(pass, x, block->qkv)), block->output);
}

static Tensor gated_mlp(Pass *pass, const Block *block, Tensor x)
{
    return nn_linear(pass, nn_swiglu(pass, nn_linear(pass, x, block->gate_up)), block->down);
}

static Boundary block_forward(Pass *pass, const void *self, Boundary in)
{
    const Block *block = self;
    Tensor x = in.tensors[0];
    Tensor attended = self_attention(pass, block, nn_rms_norm(pass, x, block->attention_norm));
    Residual mid = nn_add_rms_norm(pass, x, attended, block->mlp_norm);
    return boundary_of(nn_add(pass, mid.sum, gated_mlp(pass, block, mid.normed)));
}

static Boundary head_forward(Pass *pass, const void *self, Boundary in)
{
    const Head *head = self;
    return nn_language_head(pass, nn_rms_norm(pass, in.tensors[0], head->norm), head->weight);
}

typedef struct {
    int64_t vocabulary, hidden, intermediate, layers, heads, kv_heads, head_size, context_length;
    double norm_epsilon, rope_theta, deviation, attention_dropout;
    bool tied, attention_bias, mlp_bias;
    int activation;
    const Node *rope[2];
} Config;

static const char *const activations[] = {"silu", NULL};

static const Field config_fields[] = {
    {"vocab_size", FIELD_INTEGER, offsetof(Config, vocabulary), .required = true, .least = 1, .most = 0x1p24},
    {"hidden_size", FIELD_INTEGER, offsetof(Config, hidden), .required = true, .least = 1, .most = 0x1p17},
    {"intermediate_size", FIELD_INTEGER, offsetof(Config, intermediate), .required = true, .least = 1, .most = 0x1p20},
    {"num_hidden_layers", FIELD_INTEGER, offsetof(Config, layers), .required = true, .least = 1, .most = 1024},
    {"num_attention_heads", FIELD_INTEGER, offsetof(Config, heads), .required = true, .least = 1, .most = 4096},
    {"num_key_value_heads", FIELD_INTEGER, offsetof(Config, kv_heads), .least = 1, .most = 4096},
    {"head_dim", FIELD_INTEGER, offsetof(Config, head_size), .least = 1, .most = 0x1p17},
    {"max_position_embeddings", FIELD_INTEGER, offsetof(Config, context_length), .fallback = "2048", .least = 1,
     .most = 0x1p30},
    {"rms_norm_eps", FIELD_REAL, offsetof(Config, norm_epsilon), .fallback = "1e-6", .most = 1},
    {"rope_theta", FIELD_REAL, offsetof(Config, rope_theta), .fallback = "10000", .least = 1, .most = 1e30},
    {"rope_scaling", FIELD_NODE, offsetof(Config, rope[0])},
    {"rope_parameters", FIELD_NODE, offsetof(Config, rope[1])},
    {"tie_word_embeddings", FIELD_BOOLEAN, offsetof(Config, tied), .fallback = "false"},
    {"initializer_range", FIELD_REAL, offsetof(Config, deviation), .fallback = "0.02", .least = 1e-30, .most = 1e30},
    {"hidden_act", FIELD_CHOICE, offsetof(Config, activation), .fallback = "silu", .choices = activations},
    {"attention_bias", FIELD_BOOLEAN, offsetof(Config, attention_bias), .fallback = "false"},
    {"mlp_bias", FIELD_BOOLEAN, offsetof(Config, mlp_bias), .fallback = "false"},
    {"attention_dropout", FIELD_REAL, offsetof(Config, attention_dropout), .fallback = "0", .most = 1},
    {0},
};

/* Settings that change the maths and that MINX lacks are refused, never ignored. */
static bool config_check_supported(const Node *node, Config *config, Error *error)
{
    const char *lacking = config->attention_bias            ? "attention_bias"
                          : config->mlp_bias                ? "mlp_bias"
                          : config->attention_dropout > 0.0 ? "attention_dropout"
                                                            : NULL;
    if (lacking)
        return FAIL_NODE(node_get(node, lacking), error, "is not supported; remove it");
    return rotary_read(config->rope[0], &config->rope_theta, error) &&
           rotary_read(config->rope[1], &config->rope_theta, error);
}

static bool config_check_shapes(const Node *node, Config *config, Error *error)
{
    if (!config->head_size && config->hidden % config->heads)
        return FAIL_NODE(node_get(node, "hidden_size"), error,
                         "must be a multiple of num_attention_heads (%lld), unless head_dim is given",
                         (long long)config->heads);
    config->head_size = config->head_size ? config->head_size : config->hidden / config->heads;
    config->kv_heads = config->kv_heads ? config->kv_heads : config->heads;
    if (config->heads % config->kv_heads)
        return FAIL_NODE(node_get(node, "num_key_value_heads"), error, "must divide num_attention_heads (%lld)",
                         (long long)config->heads);
    if (config->head_size % 2 || config->head_size > MOST_HEAD_SIZE)
        return FAIL_NODE(node, error, "has heads of size %lld; use an even size up to %d", (long long)config->head_size,
                         MOST_HEAD_SIZE);
    if (config->kv_heads > min_i64(MOST_LEAVES, min_i64(config->intermediate, config->vocabulary)))
        return FAIL_NODE(node, error, "has %lld KV heads; use no more than %d, intermediate_size or vocab_size",
                         (long long)config->kv_heads, MOST_LEAVES);
    return true;
}

static Parameter matrix_add(Model *model, const Config *config, ParameterSpec spec)
{
    spec.deviation = (float)config->deviation;
    return model_add_parameter(model, spec);
}

static Norm norm_add(Model *model, const Config *config, Part part)
{
    return (Norm){model_add_parameter(model, (ParameterSpec){{part}, .mean = 1.0f}), (float)config->norm_epsilon};
}

static void block_add(Model *model, const Config *config, int layer)
{
    int64_t hidden = config->hidden;
    int64_t queries = config->heads * config->head_size;
    int64_t keys = config->kv_heads * config->head_size;
    int64_t inner = config->intermediate;
#define PART(name, rows) ((Part){pool_format(model->pool, "model.layers.%d." name ".weight", layer), rows})
    ParameterSpec qkv = {
        {PART("self_attn.q_proj", queries), PART("self_attn.k_proj", keys), PART("self_attn.v_proj", keys)},
        hidden,
        .cut = CUT_ROWS};
    ParameterSpec output = {{PART("self_attn.o_proj", hidden)}, queries, .cut = CUT_COLUMNS};
    ParameterSpec gate_up = {{PART("mlp.gate_proj", inner), PART("mlp.up_proj", inner)}, hidden, .cut = CUT_ROWS};
    ParameterSpec down = {{PART("mlp.down_proj", hidden)}, inner, .cut = CUT_COLUMNS};

    Block *block = POOL_NEW(model->pool, Block, 1);
    model_add_unit(model, (Unit){block_forward, block, .is_block = true, .cache_width = 2 * keys});
    block->heads = (Heads){config->heads, config->kv_heads, config->head_size, .rotary = true};
    block->attention_norm = norm_add(model, config, PART("input_layernorm", hidden));
    block->qkv = matrix_add(model, config, qkv);
    block->output = matrix_add(model, config, output);
    block->mlp_norm = norm_add(model, config, PART("post_attention_layernorm", hidden));
    block->gate_up = matrix_add(model, config, gate_up);
    block->down = matrix_add(model, config, down);
#undef PART
}

static Parameter table_add(Model *model, const Config *config, const char *name)
{
    return matrix_add(model, config, (ParameterSpec){{{name, config->vocabulary}}, config->hidden, .cut = CUT_ROWS});
}

bool llama_build(Model *model, const Node *node, Error *error)
{
    Config config = {0};
    if (!family_read_config(model, node, config_fields, &config, error) ||
        !config_check_supported(node, &config, error) || !config_check_shapes(node, &config, error))
        return false;
    family_record_config(model, config_fields, &config);
    model->leaves = config.kv_heads;
    model->vocabulary = config.vocabulary;
    model->context_length = config.context_length;
    model->rotary = (Rotary){config.head_size, config.rope_theta};

    Embedding *embedding = POOL_NEW(model->pool, Embedding, 1);
    model_add_unit(model, (Unit){embedding_forward, .self = embedding});
    embedding->table = table_add(model, &config, "model.embed_tokens.weight");

    for (int layer = 0; layer < config.layers; layer++)
        block_add(model, &config, layer);

    Head *head = POOL_NEW(model->pool, Head, 1);
    model_add_unit(model, (Unit){head_forward, .self = head});
    head->norm = norm_add(model, &config, (Part){"model.norm.weight", config.hidden});
    head->weight =
        config.tied ? model_share_parameter(model, embedding->table) : table_add(model, &config, "lm_head.weight");
    return true;
}
