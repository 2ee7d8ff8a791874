/* Llama (Touvron and others): pre-norm decoder blocks with RMSNorm, rotary positions, grouped queries and SwiGLU.
 * Mistral adds a sliding window, Qwen2 biases on Q, K and V, and Qwen3 a norm on each head of Q and K. */
#include "core/json.h"
#include "models/families/families.h"

typedef struct {
    Parameter table;
} Embedding;

typedef struct {
    Heads heads;
    bool norms_heads;
    Norm attention_norm, mlp_norm;
    Projection qkv, output, gate_up, down;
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
    Tensor qkv = nn_project(pass, x, block->qkv);
    if (block->norms_heads)
        qkv = nn_norm_heads(pass, &block->heads, qkv);
    return nn_project(pass, nn_self_attention(pass, &block->heads, qkv), block->output);
}

static Tensor gated_mlp(Pass *pass, const Block *block, Tensor x)
{
    return nn_project(pass, nn_swiglu(pass, nn_project(pass, x, block->gate_up)), block->down);
}

static Boundary block_forward(Pass *pass, const void *self, Boundary in)
{
    const Block *block = self;
    Tensor x = in.tensors[0];
    Tensor attended = self_attention(pass, block, nn_norm(pass, x, &block->attention_norm));
    Residual mid = nn_add_norm(pass, x, attended, &block->mlp_norm);
    return boundary_of(nn_add(pass, mid.sum, gated_mlp(pass, block, mid.normed)));
}

static Boundary head_forward(Pass *pass, const void *self, Boundary in)
{
    const Head *head = self;
    return nn_language_head(pass, nn_norm(pass, in.tensors[0], &head->norm), head->weight);
}

typedef struct {
    int variant;
    int64_t vocabulary, hidden, intermediate, layers, context_length, first_windowed;
    Heads heads;
    Rotary rotary;
    double norm_epsilon, deviation, rotated_share;
    bool tied, attention_bias, mlp_bias, windowed;
    int activation;
    const Node *scaling, *rope, *layer_types;
} Config;

#define AT(member) offsetof(Config, member)
enum { QWEN = QWEN2 | QWEN3, ALL = LLAMA | MISTRAL | QWEN };

static const char *const activations[] = {"silu", NULL};
static const char *const layer_types[] = {"full_attention", "sliding_attention", NULL};

static const struct {
    int variants;
    Field field;
} config_keys[] = {
    {ALL, {"vocab_size", FIELD_INTEGER, AT(vocabulary), .required = true, .least = 1, .most = 0x1p24}},
    {ALL, {"hidden_size", FIELD_INTEGER, AT(hidden), .required = true, .least = 1, .most = 0x1p17}},
    {ALL, {"intermediate_size", FIELD_INTEGER, AT(intermediate), .required = true, .least = 1, .most = 0x1p20}},
    {ALL, {"num_hidden_layers", FIELD_INTEGER, AT(layers), .required = true, .least = 1, .most = 1024}},
    {ALL, {"num_attention_heads", FIELD_INTEGER, AT(heads.heads), .required = true, .least = 1, .most = MOST_HEADS}},
    {ALL, {"num_key_value_heads", FIELD_INTEGER, AT(heads.kv_heads), .least = 1, .most = MOST_HEADS}},
    {ALL, {"head_dim", FIELD_INTEGER, AT(heads.head_size), .least = 1, .most = 0x1p17}},
    {ALL, {"max_position_embeddings", FIELD_INTEGER, AT(context_length), .least = 1, .most = 0x1p30}},
    {ALL, {"rms_norm_eps", FIELD_REAL, AT(norm_epsilon), .fallback = "1e-6", .most = 1}},
    {ALL, {"rope_theta", FIELD_REAL, AT(rotary.theta), .fallback = "10000", .least = 1, .most = 1e30}},
    {ALL, {"rope_scaling", FIELD_NODE, AT(scaling)}},
    {ALL, {"rope_parameters", FIELD_NODE, AT(rope)}},
    {ALL, {"partial_rotary_factor", FIELD_REAL, AT(rotated_share), .least = 1, .most = 1}},
    {ALL, {"tie_word_embeddings", FIELD_BOOLEAN, AT(tied), .fallback = "false"}},
    {ALL, {"initializer_range", FIELD_REAL, AT(deviation), .fallback = "0.02", .least = 1e-30, .most = 1e30}},
    {ALL, {"hidden_act", FIELD_CHOICE, AT(activation), .fallback = "silu", .choices = activations}},
    {LLAMA | QWEN3, {"attention_bias", FIELD_BOOLEAN, AT(attention_bias), .fallback = "false"}},
    {LLAMA, {"mlp_bias", FIELD_BOOLEAN, AT(mlp_bias), .fallback = "false"}},
    {ALL, {"attention_dropout", FIELD_REAL, AT(heads.dropout), .fallback = "0", .most = 0.999}},
    {MISTRAL | QWEN, {"sliding_window", FIELD_INTEGER, AT(heads.window), .least = 1, .most = 0x1p30}},
    {QWEN, {"use_sliding_window", FIELD_BOOLEAN, AT(windowed), .fallback = "false"}},
    {QWEN, {"max_window_layers", FIELD_INTEGER, AT(first_windowed), .fallback = "28", .most = 1024}},
    {MISTRAL | QWEN, {"layer_types", FIELD_NODE, AT(layer_types)}},
};

static bool config_check_shapes(const Node *node, Config *config, Error *error)
{
    Heads *heads = &config->heads;
    if (!heads->head_size && config->hidden % heads->heads)
        return FAIL_NODE(node_get(node, "hidden_size"), error,
                         "must be a multiple of num_attention_heads (%lld), unless head_dim is given",
                         (long long)heads->heads);
    config->rotary.width = heads->head_size = heads->head_size ? heads->head_size : config->hidden / heads->heads;
    heads->kv_heads = heads->kv_heads ? heads->kv_heads : heads->heads;
    if (heads->heads % heads->kv_heads)
        return FAIL_NODE(node_get(node, "num_key_value_heads"), error, "must divide num_attention_heads (%lld)",
                         (long long)heads->heads);
    const Node *types = config->layer_types;
    if (types && (types->kind != NODE_LIST || types->count != config->layers))
        return FAIL_NODE(types, error, "must list a type for each of the %lld layers", (long long)config->layers);
    return family_check_heads(node, *heads, min_i64(config->intermediate, config->vocabulary), error);
}

/* In transformers, a rope_scaling that is not empty takes the place of rope_parameters, and so loses its theta. */
static bool config_read_rotary(const Node *node, Config *config, Error *error)
{
    Rotary *rotary = &config->rotary;
    Rotary scaled = *rotary;
    if (!rotary_read(config->rope, config->context_length, rotary, error) ||
        !rotary_read(config->scaling, config->context_length, &scaled, error))
        return false;
    bool replaces = config->scaling && config->scaling->count;
    if (replaces && scaled.theta != rotary->theta && node_get(config->rope, "rope_theta"))
        return FAIL_NODE(config->scaling, error, "would hide the rope_theta in rope_parameters; move its keys there");
    *rotary = replaces ? scaled : *rotary;
    return !rotary->original_length || family_check_alias(node, "original_max_position_embeddings",
                                                          "the rotary scaling's", rotary->original_length, error);
}

/* The variants' own defaults are transformers'. A window of null is none. */
static bool config_read(Model *model, const Node *node, int variant, Config *config, Error *error)
{
    *config = (Config){variant, .heads.rotary = true, .windowed = variant == MISTRAL};
    config->context_length = variant == LLAMA ? 2048 : variant == MISTRAL ? 131072 : 32768;
    config->heads.head_size = variant == QWEN3 ? 128 : 0;
    config->heads.window = variant == LLAMA || node_find(node, "sliding_window") ? 0 : 4096;
    Field fields[COUNT_OF(config_keys) + 1] = {0};
    for (int i = 0, count = 0; i < COUNT_OF(config_keys); i++)
        if (config_keys[i].variants & variant)
            fields[count++] = config_keys[i].field;
    if (!family_read_config(model, node, fields, config, error) || !config_check_shapes(node, config, error) ||
        !config_read_rotary(node, config, error))
        return false;

    json_t *more = json_pack("{s:o}", "rope_scaling", rotary_write(&config->rotary));
    if (variant != LLAMA && !config->heads.window)
        json_object_set_new(more, "sliding_window", json_null());
    if (variant & QWEN || config->layer_types)
        json_object_set_new(more, "layer_types",
                            config->layer_types ? json_from_node(config->layer_types) : json_null());
    family_record_config(model, fields, config, more);
    return true;
}

static Norm norm_add(Model *model, const Config *config, Part part, int64_t sharing_heads)
{
    part.name = pool_format(model->pool, "%s.weight", part.name);
    ParameterSpec spec = {{part}, .mean = 1.0f, .sharing_heads = sharing_heads};
    return (Norm){model_add_parameter(model, spec), (float)config->norm_epsilon};
}

static bool block_add(Model *model, const Config *config, int layer, Error *error)
{
    Heads heads = config->heads;
    int64_t hidden = config->hidden;
    int64_t queries = heads.heads * heads.head_size;
    int64_t keys = heads.kv_heads * heads.head_size;
    int64_t inner = config->intermediate;
    float deviation = (float)config->deviation;
    int slides = layer >= config->first_windowed;
    if (config->layer_types && !field_read(config->layer_types->children[layer],
                                           &(Field){.type = FIELD_CHOICE, .choices = layer_types}, &slides, error))
        return false;
    heads.window = config->windowed && slides ? heads.window : 0;

#define PART(name, rows) ((Part){pool_format(model->pool, "model.layers.%d." name, layer), rows})
    ParameterSpec qkv = {
        {PART("self_attn.q_proj", queries), PART("self_attn.k_proj", keys), PART("self_attn.v_proj", keys)},
        hidden,
        CUT_ROWS,
        .deviation = deviation};
    ParameterSpec output = {{PART("self_attn.o_proj", hidden)}, queries, CUT_COLUMNS, .deviation = deviation};
    ParameterSpec gate_up = {
        {PART("mlp.gate_proj", inner), PART("mlp.up_proj", inner)}, hidden, CUT_ROWS, .deviation = deviation};
    ParameterSpec down = {{PART("mlp.down_proj", hidden)}, inner, CUT_COLUMNS, .deviation = deviation};

    Block *block = POOL_NEW(model->pool, Block, 1);
    model_add_unit(model, (Unit){block_forward, block, .is_block = true, .cache_width = 2 * keys});
    *block = (Block){heads, .norms_heads = config->variant == QWEN3};
    block->attention_norm = norm_add(model, config, PART("input_layernorm", hidden), 0);
    block->qkv = family_add_projection(model, qkv, config->attention_bias || config->variant == QWEN2);
    if (block->norms_heads) {
        block->heads.query_norm = norm_add(model, config, PART("self_attn.q_norm", heads.head_size), heads.heads);
        block->heads.key_norm = norm_add(model, config, PART("self_attn.k_norm", heads.head_size), heads.kv_heads);
    }
    block->output = family_add_projection(model, output, config->attention_bias);
    block->mlp_norm = norm_add(model, config, PART("post_attention_layernorm", hidden), 0);
    block->gate_up = family_add_projection(model, gate_up, config->mlp_bias);
    block->down = family_add_projection(model, down, config->mlp_bias);
#undef PART
    return true;
}

static Parameter table_add(Model *model, const Config *config, const char *name)
{
    return model_add_parameter(
        model,
        (ParameterSpec){{{name, config->vocabulary}}, config->hidden, CUT_ROWS, .deviation = (float)config->deviation});
}

bool llama_build(Model *model, const Node *node, int variant, Error *error)
{
    Config config;
    if (!config_read(model, node, variant, &config, error))
        return false;
    model->leaves = config.heads.kv_heads;
    model->vocabulary = config.vocabulary;
    model->context_length = config.context_length;
    model->rotary = config.rotary;

    Embedding *embedding = POOL_NEW(model->pool, Embedding, 1);
    model_add_unit(model, (Unit){embedding_forward, .self = embedding});
    embedding->table = table_add(model, &config, "model.embed_tokens.weight");

    for (int layer = 0; layer < config.layers; layer++)
        if (!block_add(model, &config, layer, error))
            return false;

    Head *head = POOL_NEW(model->pool, Head, 1);
    model_add_unit(model, (Unit){head_forward, .self = head});
    head->norm = norm_add(model, &config, (Part){"model.norm", config.hidden}, 0);
    head->weight =
        config.tied ? model_share_parameter(model, embedding->table) : table_add(model, &config, "lm_head.weight");
    return true;
}
