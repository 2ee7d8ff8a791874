/* T5 (Raffel and others): an encoder and a decoder of pre-norm blocks with RMSNorm, in each of which all layers share a
 * table of biases by relative position. Version 1.1 and Flan-T5 gate the MLP and have a head of their own. */
#include <math.h>
#include <string.h>

#include "models/families/blocks/config.h"
#include "models/nn/ops/relative_position.h"

/* What lies before or after a stack of blocks. */
typedef struct {
    Parameter table;
    Norm norm;
    double dropout;
    double scale; /* before the head; 0 for none */
} Ends;

typedef struct {
    AttentionConfig heads;
    Norm attention_norm, cross_norm, mlp_norm;
    Parameter qkv, output, cross_q, cross_kv, cross_output, up, down;
    int64_t inner;
    Activation activation;
    bool gated;
    double dropout;
} Block;

static Tensor self_attention(Pass *pass, const Block *block, Tensor x)
{
    Tensor attended = nn_self_attention(pass, &block->heads, nn_linear(pass, x, block->qkv));
    return nn_dropout(pass, nn_linear(pass, attended, block->output), block->dropout);
}

static Tensor cross_attention(Pass *pass, const Block *block, Tensor x, Tensor encoded)
{
    Tensor q = nn_linear(pass, x, block->cross_q);
    Tensor attended = nn_cross_attention(pass, &block->heads, q, nn_linear(pass, encoded, block->cross_kv));
    return nn_dropout(pass, nn_linear(pass, attended, block->cross_output), block->dropout);
}

static Tensor mlp(Pass *pass, const Block *block, Tensor x)
{
    Tensor inner =
        (block->gated ? nn_gated_activation : nn_activation)(pass, nn_linear(pass, x, block->up), block->activation);
    Tensor kept = nn_dropout_partitioned(pass, inner, block->inner, block->dropout);
    return nn_dropout(pass, nn_linear(pass, kept, block->down), block->dropout);
}

/* In the decoder, the encoder's result travels on beside the residual stream. */
static HiddenStates embedding_forward(Pass *pass, const void *self, HiddenStates in)
{
    const Ends *ends = self;
    return (HiddenStates){1 + in.count,
                          {nn_dropout(pass, nn_embedding(pass, ends->table), ends->dropout), in.tensors[0]}};
}

static HiddenStates encoder_block_forward(Pass *pass, const void *self, HiddenStates in)
{
    const Block *block = self;
    Tensor x = in.tensors[0];
    Tensor attended = self_attention(pass, block, nn_norm(pass, x, &block->attention_norm));
    NormedSum mid = nn_add_norm(pass, x, attended, &block->mlp_norm);
    return hidden_states_of(nn_add(pass, mid.sum, mlp(pass, block, mid.normed)));
}

static HiddenStates encoder_end_forward(Pass *pass, const void *self, HiddenStates in)
{
    const Ends *ends = self;
    return hidden_states_of(nn_dropout(pass, nn_norm(pass, in.tensors[0], &ends->norm), ends->dropout));
}

static HiddenStates decoder_block_forward(Pass *pass, const void *self, HiddenStates in)
{
    const Block *block = self;
    Tensor x = in.tensors[0];
    Tensor encoded = in.tensors[1];
    Tensor attended = self_attention(pass, block, nn_norm(pass, x, &block->attention_norm));
    NormedSum first = nn_add_norm(pass, x, attended, &block->cross_norm);
    NormedSum second =
        nn_add_norm(pass, first.sum, cross_attention(pass, block, first.normed, encoded), &block->mlp_norm);
    return (HiddenStates){2, {nn_add(pass, second.sum, mlp(pass, block, second.normed)), encoded}};
}

static HiddenStates head_forward(Pass *pass, const void *self, HiddenStates in)
{
    const Ends *ends = self;
    Tensor x = nn_dropout(pass, nn_norm(pass, in.tensors[0], &ends->norm), ends->dropout);
    return nn_lm_head(pass, ends->scale > 0.0 ? nn_scale(pass, x, ends->scale) : x, ends->table);
}

typedef struct {
    int64_t vocabulary, hidden, inner, encoder_layers, decoder_layers, positions, start_token;
    AttentionConfig heads;
    RelativePositionConfig buckets;
    double norm_epsilon, spread, classifier_dropout;
    const char *mlp_kind;
    int activation;
    bool gated, tied, scaled, has_encoder, encoder_is_causal;
} Config;

#define AT(member) offsetof(Config, member)

static const Field config_fields[] = {
    {FIELD("vocab_size", FIELD_INTEGER, AT(vocabulary)), .default_value = "32128", .min = 1, .max = 0x1p24},
    {FIELD("d_model", FIELD_INTEGER, AT(hidden)), .default_value = "512", .min = 1, .max = 0x1p17},
    {FIELD("d_kv", FIELD_INTEGER, AT(heads.head_dim)), .default_value = "64", .min = 1, .max = 0x1p17},
    {FIELD("d_ff", FIELD_INTEGER, AT(inner)), .default_value = "2048", .min = 1, .max = 0x1p20},
    {FIELD("num_layers", FIELD_INTEGER, AT(encoder_layers)), .default_value = "6", .min = 1, .max = 1024},
    {FIELD("num_decoder_layers", FIELD_INTEGER, AT(decoder_layers)), .min = 1, .max = 1024},
    {FIELD("num_heads", FIELD_INTEGER, AT(heads.heads)), .default_value = "8", .min = 1, .max = MAX_HEADS},
    {FIELD("relative_attention_num_buckets", FIELD_INTEGER, AT(buckets.bucket_count)), .default_value = "32", .min = 4,
     .max = 4096},
    {FIELD("relative_attention_max_distance", FIELD_INTEGER, AT(buckets.max_distance)), .default_value = "128",
     .min = 1, .max = 0x1p16},
    {FIELD("n_positions", FIELD_INTEGER, AT(positions)), .default_value = "512", .min = 1, .max = 0x1p24},
    {FIELD("dropout_rate", FIELD_REAL, AT(heads.dropout)), .default_value = "0.1", .max = 0.999},
    {FIELD("classifier_dropout", FIELD_REAL, AT(classifier_dropout)), .default_value = "0",
     .max = 1}, /* of another head */
    {FIELD("layer_norm_epsilon", FIELD_REAL, AT(norm_epsilon)), .default_value = "1e-6", .max = 1},
    {FIELD("initializer_factor", FIELD_REAL, AT(spread)), .default_value = "1", .min = 1e-30, .max = 1e30},
    {FIELD("feed_forward_proj", FIELD_STRING, AT(mlp_kind)), .default_value = "relu"},
    {FIELD("dense_act_fn", FIELD_CHOICE, AT(activation)), .choices = family_activations},
    {FIELD("is_gated_act", FIELD_BOOLEAN, AT(gated))},
    {FIELD("tie_word_embeddings", FIELD_BOOLEAN, AT(tied)), .default_value = "true"},
    {FIELD("scale_decoder_outputs", FIELD_BOOLEAN, AT(scaled))},
    {FIELD("decoder_start_token_id", FIELD_INTEGER, AT(start_token)), .default_value = "0", .max = 0x1p24},
    {FIELD("is_encoder_decoder", FIELD_BOOLEAN, AT(has_encoder)), .default_value = "true"},
    {FIELD("is_decoder", FIELD_BOOLEAN, AT(encoder_is_causal)), .default_value = "false"},
    {0},
};

/* In transformers, the two keys that follow from feed_forward_proj overrule it where they are given. */
static bool config_read_mlp(const Node *node, Config *config, Error *error)
{
    bool gated = strncmp(config->mlp_kind, "gated-", strlen("gated-")) == 0;
    Node name = {.kind = NODE_SCALAR};
    if (node_get(node, "feed_forward_proj"))
        name = *node_get(node, "feed_forward_proj");
    name.text =
        strcmp(config->mlp_kind, "gated-gelu") == 0 ? "gelu_new" : config->mlp_kind + (gated ? strlen("gated-") : 0);
    config->gated = node_get(node, "is_gated_act") ? config->gated : gated;
    return node_get(node, "dense_act_fn") ||
           field_read(&name, &(Field){.type = FIELD_CHOICE, .choices = family_activations}, &config->activation, error);
}

static bool config_read(Model *model, const Node *node, Config *config, Error *error)
{
    if (!family_read_config(model, node, config_fields, config, error) || !config_read_mlp(node, config, error) ||
        !family_check_alias(node, "hidden_size", "d_model", config->hidden, error) ||
        !family_check_alias(node, "num_hidden_layers", "num_layers", config->encoder_layers, error) ||
        !family_check_alias(node, "num_attention_heads", "num_heads", config->heads.heads, error) ||
        !family_check_alias(node, "head_dim", "d_kv", config->heads.head_dim, error))
        return false;
    if (config->buckets.max_distance <= config->buckets.bucket_count / 2)
        return FAIL_NODE(
            node, error,
            "needs relative_attention_max_distance (%lld) to exceed half of relative_attention_num_buckets (%lld)",
            (long long)config->buckets.max_distance, (long long)config->buckets.bucket_count);
    if (config->start_token >= config->vocabulary)
        return FAIL_NODE(node_get(node, "decoder_start_token_id"), error, "must be below vocab_size, %lld",
                         (long long)config->vocabulary);
    config->decoder_layers = config->decoder_layers ? config->decoder_layers : config->encoder_layers;
    config->scaled = node_get(node, "scale_decoder_outputs") ? config->scaled : config->tied;
    config->heads.kv_heads = config->heads.heads;
    config->heads.scale = 1.0;
    /* T5ForConditionalGeneration sets these two for each stack, whatever the config says. */
    config->has_encoder = true;
    config->encoder_is_causal = false;
    family_record_config(model, config_fields, config, json_object());
    json_object_del(model->settings, "n_positions");
    return family_check_heads(node, config->heads, min_i64(config->inner, config->vocabulary), error);
}

/* The encoder or the decoder, as it is built. */
typedef struct {
    Model *model;
    const Config *config;
    const char *name;
    bool is_encoder;
    AttentionConfig heads;
    int layer, sublayer;
} Stack;

static ParameterPart part_of(const Stack *stack, const char *name, int64_t rows)
{
    Pool *pool = stack->model->pool;
    return (ParameterPart){
        pool_format(pool, "%s.block.%d.layer.%d.%s.weight", stack->name, stack->layer, stack->sublayer, name), rows};
}

static Norm norm_add(const Stack *stack, const char *name)
{
    const Config *config = stack->config;
    ParameterSpec spec = {.parts = {{name, config->hidden}}, .init_mean = (float)config->spread};
    return (Norm){model_add_parameter(stack->model, spec), (float)config->norm_epsilon};
}

/* Its elements start with a variance of 1 / `fan`. */
static Parameter matrix_add(const Stack *stack, ParameterSpec spec, int64_t fan)
{
    spec.init_std = (float)(stack->config->spread / sqrt((double)fan));
    return model_add_parameter(stack->model, spec);
}

/* Its sublayer is then complete. */
static Parameter output_add(Stack *stack, const char *name, int64_t width)
{
    ParameterSpec spec = {{part_of(stack, name, stack->config->hidden)}, width, ROW_PARALLEL};
    stack->sublayer++;
    return matrix_add(stack, spec, width);
}

/* The scores are not scaled, so here and in cross-attention the queries start smaller. */
static void self_attention_add(Stack *stack, Block *block, int64_t width)
{
    const Config *config = stack->config;
    ParameterPart biases = part_of(stack, "SelfAttention.relative_attention_bias", config->heads.heads);
    ParameterSpec table = {.parts = {biases},
                           .columns = config->buckets.bucket_count,
                           .parallel_style = COLUMN_PARALLEL,
                           .keep_row_major = true};
    Parameter *bias = &stack->heads.bias.table;
    *bias = stack->layer ? model_share_parameter(stack->model, *bias) : matrix_add(stack, table, config->hidden);
    block->heads = stack->heads;

    ParameterSpec qkv = {{part_of(stack, "SelfAttention.q", width)}, config->hidden, COLUMN_PARALLEL};
    qkv.parts[1] = part_of(stack, "SelfAttention.k", width);
    qkv.parts[2] = part_of(stack, "SelfAttention.v", width);
    qkv.first_part_init_std = (float)(config->spread / sqrt((double)(config->hidden * config->heads.head_dim)));
    block->attention_norm = norm_add(stack, part_of(stack, "layer_norm", 0).name);
    block->qkv = matrix_add(stack, qkv, config->hidden);
    block->output = output_add(stack, "SelfAttention.o", width);
}

static void cross_attention_add(Stack *stack, Block *block, int64_t width)
{
    int64_t hidden = stack->config->hidden;
    ParameterSpec q = {{part_of(stack, "EncDecAttention.q", width)}, hidden, COLUMN_PARALLEL};
    ParameterSpec kv = {{part_of(stack, "EncDecAttention.k", width), part_of(stack, "EncDecAttention.v", width)},
                        hidden,
                        COLUMN_PARALLEL};
    block->cross_norm = norm_add(stack, part_of(stack, "layer_norm", 0).name);
    block->cross_q = matrix_add(stack, q, hidden * stack->heads.head_dim);
    block->cross_kv = matrix_add(stack, kv, hidden);
    block->cross_output = output_add(stack, "EncDecAttention.o", width);
}

static void mlp_add(Stack *stack, Block *block)
{
    int64_t hidden = stack->config->hidden;
    ParameterPart first = part_of(stack, block->gated ? "DenseReluDense.wi_0" : "DenseReluDense.wi", block->inner);
    ParameterPart second = block->gated ? part_of(stack, "DenseReluDense.wi_1", block->inner) : (ParameterPart){0};
    block->mlp_norm = norm_add(stack, part_of(stack, "layer_norm", 0).name);
    block->up = matrix_add(stack, (ParameterSpec){{first, second}, hidden, COLUMN_PARALLEL}, hidden);
    block->down = output_add(stack, "DenseReluDense.wo", block->inner);
}

static void block_add(Stack *stack)
{
    const Config *config = stack->config;
    int64_t width = config->heads.heads * config->heads.head_dim;
    Block *block = POOL_NEW(stack->model->pool, Block, 1);
    *block = (Block){.inner = config->inner,
                     .activation = family_activation(config->activation),
                     .gated = config->gated,
                     .dropout = config->heads.dropout};
    Unit encoding = {.forward = encoder_block_forward, .self = block, .is_layer = true, .in_encoder = true};
    Unit decoding = {.forward = decoder_block_forward, .self = block, .is_layer = true, .kv_cache_width = 2 * width};
    model_add_unit(stack->model, stack->is_encoder ? encoding : decoding);
    stack->sublayer = 0;
    self_attention_add(stack, block, width);
    if (!stack->is_encoder)
        cross_attention_add(stack, block, width);
    mlp_add(stack, block);
}

static Parameter table_add(const Stack *stack, const char *name)
{
    return matrix_add(stack,
                      (ParameterSpec){{{name, stack->config->vocabulary}}, stack->config->hidden, COLUMN_PARALLEL}, 1);
}

/* The encoder adds the embedding's table, and the decoder is given it. */
static Ends *stack_add(Model *model, const Config *config, const Parameter *table)
{
    Stack stack = {.model = model,
                   .config = config,
                   .name = table ? "decoder" : "encoder",
                   .is_encoder = !table,
                   .heads = config->heads};
    RelativePositionConfig buckets = {.bucket_count = config->buckets.bucket_count,
                                      .max_distance = config->buckets.max_distance,
                                      .causal = !stack.is_encoder};
    stack.heads.bias = (PositionBias){.buckets = relative_position_buckets(model->pool, buckets),
                                      .max_distance = buckets.max_distance};
    Ends *ends = POOL_NEW(model->pool, Ends, 1);
    ends->dropout = config->heads.dropout;
    model_add_unit(model, (Unit){.forward = embedding_forward, .self = ends, .in_encoder = stack.is_encoder});
    ends->table = table ? model_share_parameter(model, *table) : table_add(&stack, "shared.weight");

    for (; stack.layer < (stack.is_encoder ? config->encoder_layers : config->decoder_layers); stack.layer++)
        block_add(&stack);

    Ends *last = POOL_NEW(model->pool, Ends, 1);
    model_add_unit(model, (Unit){.forward = stack.is_encoder ? encoder_end_forward : head_forward,
                                 .self = last,
                                 .in_encoder = stack.is_encoder});
    *last = *ends;
    last->norm = norm_add(&stack, pool_format(model->pool, "%s.final_layer_norm.weight", stack.name));
    if (!stack.is_encoder) {
        last->table = config->tied ? model_share_parameter(model, *table) : table_add(&stack, "lm_head.weight");
        last->scale = config->scaled ? 1.0 / sqrt((double)config->hidden) : 0.0;
    }
    return ends;
}

bool t5_build(Model *model, const Node *node, int variant, Error *error)
{
    Config config = {0};
    if (!config_read(model, node, &config, error))
        return false;
    model->leaves = config.heads.heads;
    model->vocab_size = config.vocabulary;
    model->context_length = config.positions;
    model->encoder =
        (EncoderConfig){.mode = ENCODER_CROSS_ATTENTION, .decoder_start_token = (int32_t)config.start_token};
    const Ends *encoder = stack_add(model, &config, NULL);
    stack_add(model, &config, &encoder->table);
    return true;
}
