#include "models/families/llama_config.h"

#include <math.h>
#include <string.h>

#include "core/json.h"

#define AT(member) offsetof(LlamaConfig, member)
enum { QWEN = QWEN2 | QWEN3, SPARSE = MIXTRAL | MINIMAX, ALL = LLAMA | MISTRAL | QWEN | SPARSE };

static const char *const activations[] = {"silu", NULL};
static const char *const layer_types[] = {"full_attention", "sliding_attention", NULL};

static const VariantField config_keys[] = {
    {ALL, {"vocab_size", FIELD_INTEGER, AT(vocabulary), .required = true, .least = 1, .most = 0x1p24}},
    {ALL, {"hidden_size", FIELD_INTEGER, AT(hidden), .required = true, .least = 1, .most = 0x1p17}},
    {ALL, {"intermediate_size", FIELD_INTEGER, AT(intermediate), .required = true, .least = 1, .most = 0x1p20}},
    {ALL, {"num_hidden_layers", FIELD_INTEGER, AT(layers), .required = true, .least = 1, .most = 1024}},
    {ALL, {"num_attention_heads", FIELD_INTEGER, AT(heads.heads), .required = true, .least = 1, .most = MOST_HEADS}},
    {ALL, {"num_key_value_heads", FIELD_INTEGER, AT(heads.kv_heads), .least = 1, .most = MOST_HEADS}},
    {ALL, {"head_dim", FIELD_INTEGER, AT(heads.head_size), .least = 1, .most = 0x1p17}},
    {ALL, {"max_position_embeddings", FIELD_INTEGER, AT(context_length), .least = 1, .most = 0x1p30}},
    {ALL, {"rms_norm_eps", FIELD_REAL, AT(norm_epsilon), .most = 1}},
    {ALL, {"rope_theta", FIELD_REAL, AT(rotary.theta), .least = 1, .most = 1e30}},
    {ALL, {"rope_scaling", FIELD_NODE, AT(scaling)}},
    {ALL, {"rope_parameters", FIELD_NODE, AT(rope)}},
    {ALL & ~MINIMAX, {"partial_rotary_factor", FIELD_REAL, AT(rotated_share), .least = 1, .most = 1}},
    {MINIMAX, {"partial_rotary_factor", FIELD_REAL, AT(rotated_share), .least = 1e-9, .most = 1}},
    {MINIMAX, {"rotary_dim", FIELD_INTEGER, AT(rotated_width), .least = 2, .most = MOST_HEAD_SIZE}},
    {ALL, {"tie_word_embeddings", FIELD_BOOLEAN, AT(tied), .fallback = "false"}},
    {ALL, {"initializer_range", FIELD_REAL, AT(deviation), .fallback = "0.02", .least = 1e-30, .most = 1e30}},
    {ALL, {"hidden_act", FIELD_CHOICE, AT(activation), .fallback = "silu", .choices = activations}},
    {LLAMA | QWEN3, {"attention_bias", FIELD_BOOLEAN, AT(attention_bias), .fallback = "false"}},
    {LLAMA, {"mlp_bias", FIELD_BOOLEAN, AT(mlp_bias), .fallback = "false"}},
    {ALL, {"attention_dropout", FIELD_REAL, AT(heads.dropout), .fallback = "0", .most = 0.999}},
    {MISTRAL | QWEN | MIXTRAL, {"sliding_window", FIELD_INTEGER, AT(heads.window), .least = 1, .most = 0x1p30}},
    {QWEN, {"use_sliding_window", FIELD_BOOLEAN, AT(windowed), .fallback = "false"}},
    {QWEN, {"max_window_layers", FIELD_INTEGER, AT(first_windowed), .fallback = "28", .most = 1024}},
    {MISTRAL | QWEN, {"layer_types", FIELD_NODE, AT(layer_types)}},
    {SPARSE, {"num_local_experts", FIELD_INTEGER, AT(experts.count), .least = 1, .most = MOST_EXPERTS}},
    {SPARSE, {"num_experts_per_tok", FIELD_INTEGER, AT(experts.active), .least = 1, .most = MOST_EXPERTS}},
    {SPARSE, {"output_router_logits", FIELD_BOOLEAN, AT(balances), .fallback = "false"}},
    {SPARSE, {"router_aux_loss_coef", FIELD_REAL, AT(balance), .fallback = "0.001", .most = 10}},
    {SPARSE, {"router_jitter_noise", FIELD_REAL, AT(experts.jitter), .fallback = "0", .most = 1}},
};

/* MiniMax's own configs have these keys. transformers ignores them, and computes only what these values ask for. */
static const struct {
    const char *key, *value;
} minimax_constants[] = {
    {"scoring_func", "sigmoid"},   {"use_routing_bias", "true"},      {"use_qk_norm", "true"},
    {"qk_norm_type", "per_layer"}, {"shared_intermediate_size", "0"}, {"attn_type_list", "1"},
    {"sliding_window", "null"},
};

/* A list must have the value throughout. */
static bool constant_check(const Node *node, const char *value, Error *error)
{
    for (int i = 0; node->kind == NODE_LIST && i < node->count; i++)
        if (!constant_check(node->children[i], value, error))
            return false;
    return node->kind == NODE_LIST || (node->kind == NODE_SCALAR && strcmp(node->text, value) == 0) ||
           FAIL_NODE(node, error, "is supported only as %s", value);
}

static bool config_check_constants(const Node *node, Error *error)
{
    for (int i = 0; i < COUNT_OF(minimax_constants); i++) {
        const Node *given = node_get(node, minimax_constants[i].key);
        if (given && !constant_check(given, minimax_constants[i].value, error))
            return false;
    }
    return true;
}

/* As transformers has them. */
static LlamaConfig config_defaults(int variant)
{
    LlamaConfig config = {variant, .context_length = variant & QWEN ? 32768 : 131072, .norm_epsilon = 1e-6};
    config.heads = (Heads){.rotary = true, .window = variant & (MISTRAL | QWEN) ? 4096 : 0};
    config.rotary.theta = 10000;
    config.windowed = variant & (MISTRAL | MIXTRAL);
    if (variant == LLAMA)
        config.context_length = 2048;
    if (variant == QWEN3)
        config.heads.head_size = 128;
    if (variant == MIXTRAL) {
        config.experts = (Experts){8, 2, SCORING_SOFTMAX};
        config.norm_epsilon = 1e-5;
        config.rotary.theta = 1e6;
    }
    if (variant == MINIMAX) {
        config.experts = (Experts){256, 8, SCORING_SIGMOID, .corrected = true};
        config.context_length = 196608;
        config.heads.head_size = 128;
        config.rotary = (Rotary){.theta = 5e6, .may_be_partial = true};
    }
    return config;
}

static bool config_check_experts(const Node *node, LlamaConfig *config, Error *error)
{
    Experts *experts = &config->experts;
    const Node *active = node_get(node, "num_experts_per_tok");
    experts->balance = config->balances ? config->balance : 0.0;
    experts->layers = config->layers;
    if (experts->active > experts->count)
        return FAIL_NODE(active ? active : node, error, "asks for %lld experts a token, but num_local_experts is %lld",
                         (long long)experts->active, (long long)experts->count);
    if (experts->count * max_i64(2 * config->intermediate, config->hidden) >= 1 << 30)
        return FAIL_NODE(node, error,
                         "has experts whose matrices stack to 2^30 rows or more; use fewer or smaller ones");
    return !experts->count || family_check_alias(node, "num_experts", "num_local_experts", experts->count, error);
}

/* In a config.json that lacks the key, transformers takes the number of the family's first model. A null there, or a
 * recipe without the key, means one for each head. */
static int64_t kv_heads_default(const Node *node, const LlamaConfig *config)
{
    int64_t usual = config->variant & QWEN ? 32 : 8;
    bool applies = config->variant != LLAMA && !node->line && !node_find(node, "num_key_value_heads");
    return applies && config->heads.heads % usual == 0 ? usual : config->heads.heads;
}

static bool config_check_shapes(const Node *node, LlamaConfig *config, Error *error)
{
    Heads *heads = &config->heads;
    if (!heads->head_size && config->hidden % heads->heads)
        return FAIL_NODE(node_get(node, "hidden_size"), error,
                         "must be a multiple of num_attention_heads (%lld), unless head_dim is given",
                         (long long)heads->heads);
    config->rotary.width = heads->head_size = heads->head_size ? heads->head_size : config->hidden / heads->heads;
    heads->kv_heads = heads->kv_heads ? heads->kv_heads : kv_heads_default(node, config);
    if (heads->heads % heads->kv_heads)
        return FAIL_NODE(node_get(node, "num_key_value_heads"), error, "must divide num_attention_heads (%lld)",
                         (long long)heads->heads);
    const Node *types = config->layer_types;
    if (types && (types->kind != NODE_LIST || types->count != config->layers))
        return FAIL_NODE(types, error, "must list a type for each of the %lld layers", (long long)config->layers);
    int64_t narrowest = config->experts.count ? config->vocabulary : min_i64(config->intermediate, config->vocabulary);
    return family_check_heads(node, *heads, narrowest, error);
}

/* In transformers, a rope_scaling that is not empty takes the place of rope_parameters, and so loses its theta. */
static bool config_read_rotary(const Node *node, LlamaConfig *config, Error *error)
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

/* The part of a head that turns may be given in three places, which must agree. */
static bool config_narrow_rotary(const Node *node, LlamaConfig *config, Error *error)
{
    double size = (double)config->heads.head_size;
    const double shares[] = {(double)config->rotated_width / size, config->rotary.share, config->rotated_share};
    int64_t width = config->rotated_width;
    for (int i = 0; i < COUNT_OF(shares); i++) {
        int64_t own = i ? (int64_t)(shares[i] * size) : width;
        if (shares[i] > 0.0 && (own < 2 || own % 2 || own > config->heads.head_size))
            return FAIL_NODE(node, error, "turns %lld of a head's %.0f columns; make that an even part of them",
                             (long long)own, size);
        if (own && width && own != width)
            return FAIL_NODE(node, error,
                             "turns %lld columns by one key and %lld by another; make rotary_dim and "
                             "partial_rotary_factor agree",
                             (long long)width, (long long)own);
        width = own ? own : width;
    }
    config->rotary.width = config->rotated_width = width ? width : config->heads.head_size;
    /* transformers rounds the product down. */
    config->rotated_share = (double)config->rotary.width / size;
    if ((int64_t)(config->rotated_share * size) < config->rotary.width)
        config->rotated_share = nextafter(config->rotated_share, 1.0);
    return true;
}

bool llama_config_read(Model *model, const Node *node, int variant, LlamaConfig *config, Error *error)
{
    *config = config_defaults(variant);
    /* A window of null is none. */
    config->heads.window = node_find(node, "sliding_window") ? 0 : config->heads.window;
    const Field *fields = family_select_fields(model->pool, config_keys, COUNT_OF(config_keys), variant);
    if (!family_read_config(model, node, fields, config, error) || !config_check_shapes(node, config, error) ||
        !config_check_experts(node, config, error) || !config_read_rotary(node, config, error))
        return false;
    if (variant == MINIMAX && (!config_check_constants(node, error) || !config_narrow_rotary(node, config, error)))
        return false;

    json_t *more = json_pack("{s:o}", "rope_scaling", rotary_write(&config->rotary));
    if (!(variant & (LLAMA | MINIMAX)) && !config->heads.window)
        json_object_set_new(more, "sliding_window", json_null());
    if (variant & QWEN || config->layer_types)
        json_object_set_new(more, "layer_types",
                            config->layer_types ? json_from_node(config->layer_types) : json_null());
    family_record_config(model, fields, config, more);
    return true;
}

bool llama_config_heads(const LlamaConfig *config, int layer, Heads *heads, Error *error)
{
    int slides = layer >= config->first_windowed;
    if (config->layer_types && !field_read(config->layer_types->children[layer],
                                           &(Field){.type = FIELD_CHOICE, .choices = layer_types}, &slides, error))
        return false;
    *heads = config->heads;
    heads->window = config->windowed && slides ? heads->window : 0;
    return true;
}
