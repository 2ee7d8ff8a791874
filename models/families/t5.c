/* T5 (Raffel and others): an encoder and a decoder of pre-norm layers with RMSNorm. In each stack, all layers share one
 * table of attention biases by relative position. T5 1.1 and Flan-T5 gate the MLP and have an untied head. */
#include <math.h>

#include "models/families/blocks/parameters.h"
#include "models/families/configs/t5_config.h"
#include "models/families/registry.h"

typedef struct {
    Parameter table; /* [vocab, hidden], shared by both stacks */
    double dropout;
} T5Embedding;

typedef struct {
    AttentionConfig attention;
    Norm attention_norm, cross_norm, mlp_norm;
    Linear qkv, output;
    Linear cross_q, cross_kv, cross_output; /* in the decoder */
    Linear up, down;                        /* a gated `up` is [gate, up] */
    int64_t intermediate_size;
    Activation activation;
    bool is_gated;
    double dropout;
} T5Layer;

/* What follows a stack's layers. */
typedef struct {
    Norm norm;
    double dropout;
    Parameter head; /* in the decoder: [vocab, hidden] */
    double scale;   /* before the head; 0 for none */
} T5StackEnd;

/* In the decoder, the encoder's output travels from unit to unit beside the residual stream. */
static HiddenStates embedding_forward(Pass *pass, const void *self, HiddenStates in)
{
    const T5Embedding *embedding = self;
    Tensor x = nn_dropout(pass, nn_embedding(pass, embedding->table), embedding->dropout); /* [tokens, hidden] */
    return in.count ? (HiddenStates){2, {x, in.tensors[0]}} : hidden_states_of(x);
}

static Tensor self_attention(Pass *pass, const T5Layer *layer, Tensor x)
{
    Tensor qkv = nn_linear(pass, x, layer->qkv);                       /* [tokens, 3 * heads * head_dim] */
    Tensor attended = nn_self_attention(pass, &layer->attention, qkv); /* [tokens, heads * head_dim] */
    return nn_dropout(pass, nn_linear(pass, attended, layer->output), layer->dropout);
}

static Tensor cross_attention(Pass *pass, const T5Layer *layer, Tensor x, Tensor encoded)
{
    Tensor q = nn_linear(pass, x, layer->cross_q);         /* [tokens, heads * head_dim] */
    Tensor kv = nn_linear(pass, encoded, layer->cross_kv); /* [encoder rows, 2 * heads * head_dim] */
    Tensor attended = nn_cross_attention(pass, &layer->attention, q, kv);
    return nn_dropout(pass, nn_linear(pass, attended, layer->cross_output), layer->dropout);
}

static Tensor mlp(Pass *pass, const T5Layer *layer, Tensor x)
{
    Tensor up = nn_linear(pass, x, layer->up);
    Tensor activated = layer->is_gated ? nn_gated_activation(pass, up, layer->activation)
                                       : nn_activation(pass, up, layer->activation); /* [tokens, intermediate] */
    activated = nn_dropout_partitioned(pass, activated, layer->intermediate_size, layer->dropout);
    return nn_dropout(pass, nn_linear(pass, activated, layer->down), layer->dropout);
}

static HiddenStates encoder_layer_forward(Pass *pass, const void *self, HiddenStates in)
{
    const T5Layer *layer = self;
    Tensor x = in.tensors[0]; /* [encoder rows, hidden] */
    Tensor attended = self_attention(pass, layer, nn_norm(pass, x, &layer->attention_norm));
    NormedSum h = nn_add_norm(pass, x, attended, &layer->mlp_norm);
    return hidden_states_of(nn_add(pass, h.sum, mlp(pass, layer, h.normed)));
}

static HiddenStates encoder_end_forward(Pass *pass, const void *self, HiddenStates in)
{
    const T5StackEnd *end = self;
    return hidden_states_of(nn_dropout(pass, nn_norm(pass, in.tensors[0], &end->norm), end->dropout));
}

static HiddenStates decoder_layer_forward(Pass *pass, const void *self, HiddenStates in)
{
    const T5Layer *layer = self;
    Tensor x = in.tensors[0];       /* [tokens, hidden] */
    Tensor encoded = in.tensors[1]; /* [encoder rows, hidden] */
    Tensor attended = self_attention(pass, layer, nn_norm(pass, x, &layer->attention_norm));
    NormedSum h = nn_add_norm(pass, x, attended, &layer->cross_norm);
    Tensor cross_attended = cross_attention(pass, layer, h.normed, encoded);
    h = nn_add_norm(pass, h.sum, cross_attended, &layer->mlp_norm);
    Tensor out = nn_add(pass, h.sum, mlp(pass, layer, h.normed));
    return (HiddenStates){2, {out, encoded}};
}

static HiddenStates head_forward(Pass *pass, const void *self, HiddenStates in)
{
    const T5StackEnd *end = self;
    Tensor x = nn_dropout(pass, nn_norm(pass, in.tensors[0], &end->norm), end->dropout);
    if (end->scale > 0.0)
        x = nn_scale(pass, x, end->scale);
    return nn_lm_head(pass, x, end->head);
}

/* The encoder or the decoder, while it is being built. */
typedef struct {
    Model *model;
    const T5Config *config;
    const char *name;
    bool is_encoder;
    AttentionConfig attention; /* with the stack's position bias */
    int layer, sublayer;       /* the next to be added */
} T5Stack;

static const char *weight_name(const T5Stack *stack, const char *module)
{
    return pool_format(stack->model->pool, "%s.block.%d.layer.%d.%s.weight", stack->name, stack->layer, stack->sublayer,
                       module);
}

static Norm norm_add(const T5Stack *stack, const char *name)
{
    const T5Config *config = stack->config;
    ParameterSpec weight = {.parts = {{name, config->hidden_size}}, .init_mean = (float)config->init_factor};
    return (Norm){.weight = model_add_parameter(stack->model, weight), .eps = (float)config->norm_eps};
}

/* Initial values have a variance of 1 / fan_in, before the config's factor. */
static float init_std_for(const T5Config *config, int64_t fan_in)
{
    return (float)(config->init_factor / sqrt((double)fan_in));
}

/* A column-parallel layer that reads the residual stream. `weight` brings its parts. */
static Linear input_linear_add(const T5Stack *stack, ParameterSpec weight, int64_t fan_in)
{
    weight.columns = stack->config->hidden_size;
    weight.parallel_style = COLUMN_PARALLEL;
    weight.init_std = init_std_for(stack->config, fan_in);
    return (Linear){.weight = model_add_parameter(stack->model, weight)};
}

/* The row-parallel layer that writes to the residual stream, and so ends a sublayer. */
static Linear output_linear_add(T5Stack *stack, const char *module, int64_t inputs)
{
    ParameterSpec weight = {
        .parts = {{weight_name(stack, module), stack->config->hidden_size}},
        .columns = inputs,
        .parallel_style = ROW_PARALLEL,
        .init_std = init_std_for(stack->config, inputs),
    };
    stack->sublayer++;
    return (Linear){.weight = model_add_parameter(stack->model, weight)};
}

/* The first layer adds the stack's table, and the others share it. */
static void position_bias_add(T5Stack *stack)
{
    const T5Config *config = stack->config;
    Parameter *table = &stack->attention.bias.table;
    if (stack->layer > 0) {
        model_share_parameter(stack->model, *table);
        return;
    }
    ParameterSpec spec = {
        .parts = {{weight_name(stack, "SelfAttention.relative_attention_bias"), config->attention.heads}},
        .columns = config->relative_position.bucket_count,
        .parallel_style = COLUMN_PARALLEL,
        .init_std = init_std_for(config, config->hidden_size),
        .keep_row_major = true,
    };
    *table = model_add_parameter(stack->model, spec);
}

/* T5 does not scale its scores by 1 / sqrt(head_dim). The queries' weights start that much smaller instead. */
static int64_t query_fan_in(const T5Config *config)
{
    return config->hidden_size * config->attention.head_dim;
}

static void self_attention_add(T5Stack *stack, T5Layer *layer)
{
    const T5Config *config = stack->config;
    int64_t width = config->attention.heads * config->attention.head_dim;
    ParameterSpec qkv = {
        .parts = {{weight_name(stack, "SelfAttention.q"), width},
                  {weight_name(stack, "SelfAttention.k"), width},
                  {weight_name(stack, "SelfAttention.v"), width}},
        .first_part_init_std = init_std_for(config, query_fan_in(config)),
    };
    position_bias_add(stack);
    layer->attention = stack->attention;
    layer->attention_norm = norm_add(stack, weight_name(stack, "layer_norm"));
    layer->qkv = input_linear_add(stack, qkv, config->hidden_size);
    layer->output = output_linear_add(stack, "SelfAttention.o", width);
}

static void cross_attention_add(T5Stack *stack, T5Layer *layer)
{
    const T5Config *config = stack->config;
    int64_t width = config->attention.heads * config->attention.head_dim;
    ParameterSpec q = {.parts = {{weight_name(stack, "EncDecAttention.q"), width}}};
    ParameterSpec kv = {
        .parts = {{weight_name(stack, "EncDecAttention.k"), width}, {weight_name(stack, "EncDecAttention.v"), width}},
        .reads_encoder_rows = true,
    };
    layer->cross_norm = norm_add(stack, weight_name(stack, "layer_norm"));
    layer->cross_q = input_linear_add(stack, q, query_fan_in(config));
    layer->cross_kv = input_linear_add(stack, kv, config->hidden_size);
    layer->cross_output = output_linear_add(stack, "EncDecAttention.o", width);
}

static void mlp_add(T5Stack *stack, T5Layer *layer)
{
    const T5Config *config = stack->config;
    int64_t width = config->intermediate_size;
    ParameterSpec up = {.parts = {{weight_name(stack, "DenseReluDense.wi"), width}}};
    if (config->is_gated) {
        up.parts[0] = (ParameterPart){weight_name(stack, "DenseReluDense.wi_0"), width};
        up.parts[1] = (ParameterPart){weight_name(stack, "DenseReluDense.wi_1"), width};
    }
    layer->mlp_norm = norm_add(stack, weight_name(stack, "layer_norm"));
    layer->up = input_linear_add(stack, up, config->hidden_size);
    layer->down = output_linear_add(stack, "DenseReluDense.wo", width);
}

/* The encoder's units hand on its rows. The decoder's hand on the tokens, and the encoder's rows behind them. */
static Unit unit_of_stack(const T5Stack *stack, UnitForward *forward, const void *self)
{
    UnitOutput tokens = {OUTPUT_TOKENS, stack->config->hidden_size};
    UnitOutput encoded = {OUTPUT_ENCODER_ROWS, stack->config->hidden_size};
    if (stack->is_encoder)
        return (Unit){.forward = forward, .self = self, .outputs = {encoded}, .in_encoder = true};
    return (Unit){.forward = forward, .self = self, .outputs = {tokens, encoded}};
}

static void layer_add(T5Stack *stack)
{
    const T5Config *config = stack->config;
    T5Layer *layer = POOL_NEW(stack->model->pool, T5Layer, 1);
    *layer = (T5Layer){
        .intermediate_size = config->intermediate_size,
        .activation = activation_from_choice(config->activation),
        .is_gated = config->is_gated,
        .dropout = config->attention.dropout,
    };
    Unit unit = unit_of_stack(stack, stack->is_encoder ? encoder_layer_forward : decoder_layer_forward, layer);
    unit.is_layer = true;
    if (!stack->is_encoder)
        unit.kv_cache_width = 2 * config->attention.heads * config->attention.head_dim;
    model_add_unit(stack->model, unit);

    stack->sublayer = 0;
    self_attention_add(stack, layer);
    if (!stack->is_encoder)
        cross_attention_add(stack, layer);
    mlp_add(stack, layer);
}

static T5Stack stack_begin(Model *model, const T5Config *config, bool is_encoder)
{
    RelativePositionConfig relative = config->relative_position;
    relative.causal = !is_encoder;
    T5Stack stack = {
        .model = model,
        .config = config,
        .name = is_encoder ? "encoder" : "decoder",
        .is_encoder = is_encoder,
        .attention = config->attention,
    };
    stack.attention.bias.buckets = relative_position_buckets(model->pool, relative);
    stack.attention.bias.max_distance = relative.max_distance;
    return stack;
}

/* Adds a stack's layers, and then `end_unit` with the final norm. */
static void layers_add(T5Stack *stack, int64_t layer_count, Unit end_unit, T5StackEnd *end)
{
    for (; stack->layer < layer_count; stack->layer++)
        layer_add(stack);
    model_add_unit(stack->model, end_unit);
    end->norm = norm_add(stack, pool_format(stack->model->pool, "%s.final_layer_norm.weight", stack->name));
    end->dropout = stack->config->attention.dropout;
}

static const T5Embedding *encoder_add(Model *model, const T5Config *config)
{
    T5Stack stack = stack_begin(model, config, true);
    T5Embedding *embedding = POOL_NEW(model->pool, T5Embedding, 1);
    model_add_unit(model, unit_of_stack(&stack, embedding_forward, embedding));
    embedding->table =
        vocab_table_add(model, "shared.weight", config->vocab_size, config->hidden_size, config->init_factor);
    embedding->dropout = config->attention.dropout;

    T5StackEnd *end = POOL_NEW(model->pool, T5StackEnd, 1);
    layers_add(&stack, config->encoder_layers, unit_of_stack(&stack, encoder_end_forward, end), end);
    return embedding;
}

static void decoder_add(Model *model, const T5Config *config, const T5Embedding *embedding)
{
    T5Stack stack = stack_begin(model, config, false);
    model_add_unit(model, unit_of_stack(&stack, embedding_forward, embedding));
    model_share_parameter(model, embedding->table);

    T5StackEnd *end = POOL_NEW(model->pool, T5StackEnd, 1);
    layers_add(&stack, config->decoder_layers, (Unit){.forward = head_forward, .self = end}, end);
    if (config->tie_embeddings)
        end->head = model_share_parameter(model, embedding->table);
    else
        end->head =
            vocab_table_add(model, "lm_head.weight", config->vocab_size, config->hidden_size, config->init_factor);
    if (config->scale_decoder_outputs)
        end->scale = 1.0 / sqrt((double)config->hidden_size);
}

bool t5_build(Model *model, const Node *node, Error *error)
{
    T5Config config;
    if (!t5_config_read(model, node, &config, error))
        return false;
    model->leaves = config.attention.heads;
    model->vocab_size = config.vocab_size;
    model->hidden_size = config.hidden_size;
    model->context_length = config.context_length;
    model->encoder = (EncoderConfig){
        .mode = ENCODER_CROSS_ATTENTION,
        .decoder_start_token = (int32_t)config.decoder_start_token,
    };
    const T5Embedding *embedding = encoder_add(model, &config);
    decoder_add(model, &config, embedding);
    return true;
}
