#include "models/families/llama_config.h"

#include <math.h>
#include <string.h>

#include "core/config/json.h"

#define AT(member) offsetof(LlamaConfig, member)
enum { QWEN = QWEN2 | QWEN3, SPARSE = MIXTRAL | MINIMAX, ALL = LLAMA | MISTRAL | QWEN | SPARSE };

static const char *const activations[] = {"silu", NULL};
static const char *const layer_types[] = {"full_attention", "sliding_attention", NULL};

static const VariantField config_keys[] = {
    {ALL, {FIELD("vocab_size", FIELD_INTEGER, AT(vocabulary)), .required = true, .min = 1, .max = 0x1p24}},
    {ALL, {FIELD("hidden_size", FIELD_INTEGER, AT(hidden)), .required = true, .min = 1, .max = 0x1p17}},
    {ALL, {FIELD("intermediate_size", FIELD_INTEGER, AT(intermediate)), .required = true, .min = 1, .max = 0x1p20}},
    {ALL, {FIELD("num_hidden_layers", FIELD_INTEGER, AT(layers)), .required = true, .min = 1, .max = 1024}},
    {ALL, {FIELD("num_attention_heads", FIELD_INTEGER, AT(heads.heads)), .required = true, .min = 1, .max = MAX_HEADS}},
    {ALL, {FIELD("num_key_value_heads", FIELD_INTEGER, AT(heads.kv_heads)), .min = 1, .max = MAX_HEADS}},
    {ALL, {FIELD("head_dim", FIELD_INTEGER, AT(heads.head_dim)), .min = 1, .max = 0x1p17}},
    {ALL, {FIELD("max_position_embeddings", FIELD_INTEGER, AT(context_length)), .min = 1, .max = 0x1p30}},
    {ALL, {FIELD("rms_norm_eps", FIELD_REAL, AT(norm_epsilon)), .max = 1}},
    {ALL, {FIELD("rope_theta", FIELD_REAL, AT(rotary.theta)), .min = 1, .max = 1e30}},
    {ALL, {FIELD("rope_scaling", FIELD_NODE, AT(scaling))}},
    {ALL, {FIELD("rope_parameters", FIELD_NODE, AT(rope))}},
    {ALL & ~MINIMAX, {FIELD("partial_rotary_factor", FIELD_REAL, AT(rotated_share)), .min = 1, .max = 1}},
    {MINIMAX, {FIELD("partial_rotary_factor", FIELD_REAL, AT(rotated_share)), .min = 1e-9, .max = 1}},
    {MINIMAX, {FIELD("rotary_dim", FIELD_INTEGER, AT(rotated_width)), .min = 2, .max = MAX_HEAD_DIM}},
    {ALL, {FIELD("tie_word_embeddings", FIELD_BOOLEAN, AT(tied)), .default_value = "false"}},
    {ALL, {FIELD("initializer_range", FIELD_REAL, AT(deviation)), .default_value = "0.02", .min = 1e-30, .max = 1e30}},
    {ALL, {FIELD("hidden_act", FIELD_CHOICE, AT(activation)), .default_value = "silu", .choices = activations}},
    {LLAMA | QWEN3, {FIELD("attention_bias", FIELD_BOOLEAN, AT(attention_bias)), .default_value = "false"}},
    {LLAMA, {FIELD("mlp_bias", FIELD_BOOLEAN, AT(mlp_bias)), .default_value = "false"}},
    {ALL, {FIELD("attention_dropout", FIELD_REAL, AT(heads.dropout)), .default_value = "0", .max = 0.999}},
    {MISTRAL | QWEN | MIXTRAL,
     {FIELD("sliding_window", FIELD_INTEGER, AT(heads.sliding_window)), .min = 1, .max = 0x1p30}},
    {QWEN, {FIELD("use_sliding_window", FIELD_BOOLEAN, AT(windowed)), .default_value = "false"}},
    {QWEN, {FIELD("max_window_layers", FIELD_INTEGER, AT(first_windowed)), .default_value = "28", .max = 1024}},
    {MISTRAL | QWEN, {FIELD("layer_types", FIELD_NODE, AT(layer_types))}},
    {SPARSE, {FIELD("num_local_experts", FIELD_INTEGER, AT(experts.expert_count)), .min = 1, .max = MAX_EXPERTS}},
    {SPARSE, {FIELD("num_experts_per_tok", FIELD_INTEGER, AT(experts.top_k)), .min = 1, .max = MAX_EXPERTS}},
    {SPARSE, {FIELD("output_router_logits", FIELD_BOOLEAN, AT(balances)), .default_value = "false"}},
    {SPARSE, {FIELD("router_aux_loss_coef", FIELD_REAL, AT(balance)), .default_value = "0.001", .max = 10}},
    {SPARSE, {FIELD("router_jitter_noise", FIELD_REAL, AT(experts.jitter)), .default_value = "0", .max = 1}},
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
    LlamaConfig config = {.variant = variant, .context_length = variant & QWEN ? 32768 : 131072, .norm_epsilon = 1e-6};
    config.heads = (AttentionConfig){.has_rope = true, .sliding_window = variant & (MISTRAL | QWEN) ? 4096 : 0};
    config.rotary.theta = 10000;
    config.windowed = variant & (MISTRAL | MIXTRAL);
    if (variant == LLAMA)
        config.context_length = 2048;
    if (variant == QWEN3)
        config.heads.head_dim = 128;
    if (variant == MIXTRAL) {
        config.experts = (MoeLayer){8, 2, SCORING_SOFTMAX};
        config.norm_epsilon = 1e-5;
        config.rotary.theta = 1e6;
    }
    if (variant == MINIMAX) {
        config.experts =
            (MoeLayer){.expert_count = 256, .top_k = 8, .scoring = SCORING_SIGMOID, .has_correction_bias = true};
        config.context_length = 196608;
        config.heads.head_dim = 128;
        config.rotary = (RopeConfig){.theta = 5e6, .may_be_partial = true};
    }
    return config;
}

static bool config_check_experts(const Node *node, LlamaConfig *config, Error *error)
{
    MoeLayer *experts = &config->experts;
    const Node *active = node_get(node, "num_experts_per_tok");
    experts->aux_loss_coef = config->balances ? config->balance : 0.0;
    experts->layer_count = config->layers;
    if (experts->top_k > experts->expert_count)
        return FAIL_NODE(active ? active : node, error, "asks for %lld experts a token, but num_local_experts is %lld",
                         (long long)experts->top_k, (long long)experts->expert_count);
    if (experts->expert_count * max_i64(2 * config->intermediate, config->hidden) >= 1 << 30)
        return FAIL_NODE(node, error,
                         "has experts whose matrices stack to 2^30 rows or more; use fewer or smaller ones");
    return !experts->expert_count ||
           family_check_alias(node, "num_experts", "num_local_experts", experts->expert_count, error);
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
    AttentionConfig *heads = &config->heads;
    if (!heads->head_dim && config->hidden % heads->heads)
        return FAIL_NODE(node_get(node, "hidden_size"), error,
                         "must be a multiple of num_attention_heads (%lld), unless head_dim is given",
                         (long long)heads->heads);
    config->rotary.dim = heads->head_dim = heads->head_dim ? heads->head_dim : config->hidden / heads->heads;
    heads->kv_heads = heads->kv_heads ? heads->kv_heads : kv_heads_default(node, config);
    if (heads->heads % heads->kv_heads)
        return FAIL_NODE(node_get(node, "num_key_value_heads"), error, "must divide num_attention_heads (%lld)",
                         (long long)heads->heads);
    const Node *types = config->layer_types;
    if (types && (types->kind != NODE_LIST || types->count != config->layers))
        return FAIL_NODE(types, error, "must list a type for each of the %lld layers", (long long)config->layers);
    int64_t narrowest =
        config->experts.expert_count ? config->vocabulary : min_i64(config->intermediate, config->vocabulary);
    return family_check_heads(node, *heads, narrowest, error);
}

/* In transformers, a rope_scaling that is not empty takes the place of rope_parameters, and so loses its theta. */
static bool config_read_rotary(const Node *node, LlamaConfig *config, Error *error)
{
    RopeConfig *rotary = &config->rotary;
    RopeConfig scaled = *rotary;
    if (!rope_config_read(config->rope, config->context_length, rotary, error) ||
        !rope_config_read(config->scaling, config->context_length, &scaled, error))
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
    double size = (double)config->heads.head_dim;
    const double shares[] = {(double)config->rotated_width / size, config->rotary.partial_factor,
                             config->rotated_share};
    int64_t width = config->rotated_width;
    for (int i = 0; i < COUNT_OF(shares); i++) {
        int64_t own = i ? (int64_t)(shares[i] * size) : width;
        if (shares[i] > 0.0 && (own < 2 || own % 2 || own > config->heads.head_dim))
            return FAIL_NODE(node, error, "turns %lld of a head's %.0f columns; make that an even part of them",
                             (long long)own, size);
        if (own && width && own != width)
            return FAIL_NODE(node, error,
                             "turns %lld columns by one key and %lld by another; make rotary_dim and "
                             "partial_rotary_factor agree",
                             (long long)width, (long long)own);
        width = own ? own : width;
    }
    config->rotary.dim = config->rotated_width = width ? width : config->heads.head_dim;
    /* transformers rounds the product down. */
    config->rotated_share = (double)config->rotary.dim / size;
    if ((int64_t)(config->rotated_share * size) < config->rotary.dim)
        config->rotated_share = nextafter(config->rotated_share, 1.0);
    return true;
}

bool llama_config_read(Model *model, const Node *node, int variant, LlamaConfig *config, Error *error)
{
    *config = config_defaults(variant);
    /* A window of null is none. */
    config->heads.sliding_window = node_find(node, "sliding_window") ? 0 : config->heads.sliding_window;
    const Field *fields = family_select_fields(model->pool, config_keys, COUNT_OF(config_keys), variant);
    if (!family_read_config(model, node, fields, config, error) || !config_check_shapes(node, config, error) ||
        !config_check_experts(node, config, error) || !config_read_rotary(node, config, error))
        return false;
    if (variant == MINIMAX && (!config_check_constants(node, error) || !config_narrow_rotary(node, config, error)))
        return false;

    json_t *more = json_pack("{s:o}", "rope_scaling", rope_config_write(&config->rotary));
    if (!(variant & (LLAMA | MINIMAX)) && !config->heads.sliding_window)
        json_object_set_new(more, "sliding_window", json_null());
    if (variant & QWEN || config->layer_types)
        json_object_set_new(more, "layer_types",
                            config->layer_types ? json_from_node(config->layer_types) : json_null());
    family_record_config(model, fields, config, more);
    return true;
}

bool llama_config_heads(const LlamaConfig *config, int layer, AttentionConfig *heads, Error *error)
{
    int slides = layer >= config->first_windowed;
    if (config->layer_types && !field_read(config->layer_types->children[layer],
                                           &(Field){.type = FIELD_CHOICE, .choices = layer_types}, &slides, error))
        return false;
    *heads = config->heads;
    heads->sliding_window = config->windowed && slides ? heads->sliding_window : 0;
    return true;
}
