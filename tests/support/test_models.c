#include "tests/support/test_models.h"

#include <string.h>

#include "core/config/yaml.h"
#include "models/families/lora_targets.h"
#include "models/families/registry.h"
#include "models/nn/ops.h"

/* Larger than usual, so that attention and the gates are far from linear. */
#define INIT_STD 0.15f

typedef struct {
    Parameter table;
    Linear projector;
    Norm norm;
} ToyEnds;

typedef struct {
    AttentionConfig attention;
    Norm norm, memory_norm;
    Linear query, key_value, output, gate_up, down;
    Linear qkv; /* in a layer of self-attention */
    bool revises_memory;
} ToyLayer;

static HiddenStates features_forward(Pass *pass, const void *self, HiddenStates in)
{
    const ToyEnds *embedding = self;
    Tensor rows = nn_features(pass);
    return hidden_states_of(nn_add(pass, rows, nn_linear(pass, rows, embedding->projector)));
}

static HiddenStates self_layer_forward(Pass *pass, const void *self, HiddenStates in)
{
    const ToyLayer *toy = self;
    Tensor attended = nn_self_attention(pass, &toy->attention, nn_linear(pass, in.tensors[0], toy->qkv));
    return hidden_states_of(nn_add(pass, in.tensors[0], nn_linear(pass, attended, toy->output)));
}

static HiddenStates embedding_forward(Pass *pass, const void *self, HiddenStates in)
{
    const ToyEnds *embedding = self;
    return (HiddenStates){2, {nn_embedding(pass, embedding->table), in.tensors[0]}};
}

static HiddenStates splice_forward(Pass *pass, const void *self, HiddenStates in)
{
    const ToyEnds *embedding = self;
    return hidden_states_of(nn_splice(pass, nn_embedding(pass, embedding->table), in.tensors[0]));
}

/* Every second layer hands the memory on untouched, so its gradient has to pass straight through. */
static HiddenStates cross_layer_forward(Pass *pass, const void *self, HiddenStates in)
{
    const ToyLayer *toy = self;
    Tensor x = in.tensors[0];
    Tensor memory = in.tensors[1];
    Tensor normed_memory = nn_norm(pass, memory, &toy->memory_norm);
    Tensor query = nn_linear(pass, nn_norm(pass, x, &toy->norm), toy->query);
    Tensor attended = nn_cross_attention(pass, &toy->attention, query, nn_linear(pass, normed_memory, toy->key_value));
    x = nn_add(pass, x, nn_linear(pass, attended, toy->output));
    if (toy->revises_memory) {
        Tensor inner = nn_swiglu(pass, nn_linear(pass, normed_memory, toy->gate_up));
        memory = nn_add(pass, memory, nn_linear(pass, inner, toy->down));
    }
    return (HiddenStates){2, {x, memory}};
}

static HiddenStates head_forward(Pass *pass, const void *self, HiddenStates in)
{
    const ToyEnds *head = self;
    return nn_lm_head(pass, nn_norm(pass, in.tensors[0], &head->norm), head->table);
}

static Linear linear_add(Model *model, ParameterSpec spec)
{
    spec.init_std = INIT_STD;
    return (Linear){.weight = model_add_parameter(model, spec)};
}

static Norm norm_add(Model *model, const char *name, int width, bool frozen)
{
    ParameterSpec spec = {.parts = {{name, width}}, .init_mean = 1.0f, .init_std = INIT_STD, .frozen = frozen};
    return (Norm){model_add_parameter(model, spec), 1e-5f};
}

static const ToyLayer *cross_layer_add(Model *model, TestModel shape, int layer, const ToyLayer *first)
{
#define PART(name, rows) ((ParameterPart){pool_format(model->pool, "%d." name, layer), rows})
    int queries = shape.heads * shape.head_dim;
    int keys = shape.kv_heads * shape.head_dim;
    ToyLayer *toy = POOL_NEW(model->pool, ToyLayer, 1);
    model_add_unit(model, (Unit){.forward = cross_layer_forward,
                                 .self = toy,
                                 .outputs = {{OUTPUT_TOKENS, shape.hidden}, {OUTPUT_ENCODER_ROWS, shape.hidden}},
                                 .is_layer = true,
                                 .kv_cache_width = 2 * (int64_t)keys});
    if (first) {
        *toy = *first;
        model_share_parameter(model, first->norm.weight);
        model_share_parameter(model, first->key_value.weight);
    } else {
        toy->attention = (AttentionConfig){shape.heads, shape.kv_heads, shape.head_dim};
        toy->norm = norm_add(model, "shared.norm", shape.hidden, false);
        toy->key_value = linear_add(
            model, (ParameterSpec){{{"shared.key", keys}, {"shared.value", keys}}, shape.hidden, COLUMN_PARALLEL});
    }
    toy->memory_norm = norm_add(model, PART("frozen_norm", 0).name, shape.hidden, true);
    toy->query = linear_add(model, (ParameterSpec){.parts = {PART("frozen_query", queries)},
                                                   .columns = shape.hidden,
                                                   .parallel_style = COLUMN_PARALLEL,
                                                   .frozen = true});
    toy->output = linear_add(model, (ParameterSpec){{PART("output", shape.hidden)}, queries, ROW_PARALLEL});
    toy->revises_memory = layer % 2 == 0;
    if (toy->revises_memory) {
        ParameterPart gate = PART("gate", shape.intermediate);
        toy->gate_up = linear_add(model, (ParameterSpec){{gate, PART("up", gate.rows)}, shape.hidden, COLUMN_PARALLEL});
        toy->down = linear_add(model, (ParameterSpec){{PART("down", shape.hidden)}, gate.rows, ROW_PARALLEL});
    }
    return toy;
#undef PART
}

static void self_layer_add(Model *model, TestModel shape, int layer, bool in_encoder)
{
#define PART(name, rows) ((ParameterPart){pool_format(model->pool, "mixer.%d." name, layer), rows})
    int queries = shape.heads * shape.head_dim;
    int keys = shape.kv_heads * shape.head_dim;
    ToyLayer *toy = POOL_NEW(model->pool, ToyLayer, 1);
    model_add_unit(model, (Unit){.forward = self_layer_forward,
                                 .outputs = {{in_encoder ? OUTPUT_ENCODER_ROWS : OUTPUT_TOKENS, shape.hidden}},
                                 .self = toy,
                                 .is_layer = true,
                                 .in_encoder = in_encoder,
                                 .kv_cache_width = in_encoder ? 0 : 2 * (int64_t)keys});
    toy->attention = (AttentionConfig){shape.heads, shape.kv_heads, shape.head_dim};
    toy->qkv = linear_add(
        model, (ParameterSpec){{PART("q", queries), PART("k", keys), PART("v", keys)}, shape.hidden, COLUMN_PARALLEL});
    toy->output = linear_add(model, (ParameterSpec){{PART("output", shape.hidden)}, queries, ROW_PARALLEL});
#undef PART
}

static Model toy_build(Pool *pool, TestModel shape)
{
    Model model = {.pool = pool, .leaves = shape.kv_heads, .vocab_size = shape.vocab_size};
    model.schema = "{prefix: '', tensors: {'*': {}, '*.*': {}, '*.*.*': {}}, ignored: []}";
    model.encoder = shape.splices ? (EncoderConfig){.mode = ENCODER_SPLICED,
                                                    .feature_size = shape.hidden,
                                                    .rows_per_input = 3,
                                                    .spliced_rows = {1, 2}}
                                  : (EncoderConfig){ENCODER_CROSS_ATTENTION, shape.hidden};
    ToyEnds *embedding = POOL_NEW(pool, ToyEnds, 1);
    model_add_unit(&model, (Unit){.forward = features_forward,
                                  .outputs = {{OUTPUT_ENCODER_ROWS, shape.hidden}},
                                  .self = embedding,
                                  .in_encoder = true});
    embedding->projector = linear_add(&model, (ParameterSpec){{{"projector", shape.hidden}}, shape.hidden});
    self_layer_add(&model, shape, 0, true);
    model_add_unit(&model, (Unit){.forward = shape.splices ? splice_forward : embedding_forward,
                                  .self = embedding,
                                  .outputs = {{OUTPUT_TOKENS, shape.hidden},
                                              {OUTPUT_ENCODER_ROWS, shape.splices ? 0 : shape.hidden}}});
    embedding->table =
        linear_add(&model, (ParameterSpec){{{"table", shape.vocab_size}}, shape.hidden, COLUMN_PARALLEL}).weight;

    const ToyLayer *first = shape.splices ? NULL : cross_layer_add(&model, shape, 0, NULL);
    int last_layer = shape.splices ? shape.layers : shape.layers - 1; /* a spliced model's layer 0 is the encoder's */
    for (int layer = 1; layer <= last_layer; layer++) {
        if (shape.splices)
            self_layer_add(&model, shape, layer, false);
        else
            cross_layer_add(&model, shape, layer, first);
    }

    ToyEnds *head = POOL_NEW(pool, ToyEnds, 1);
    model_add_unit(&model, (Unit){head_forward, head});
    head->norm = norm_add(&model, "norm", shape.hidden, false);
    head->table =
        shape.tied
            ? model_share_parameter(&model, embedding->table)
            : linear_add(&model, (ParameterSpec){{{"head", shape.vocab_size}}, shape.hidden, COLUMN_PARALLEL}).weight;
    return model;
}

static void adapter_add(Model *model, const char *keys)
{
    Node *node = NULL;
    LoraConfig config;
    Error error;
    ASSERT(yaml_parse_argument(model->pool, pool_format(model->pool, "{%s}", keys), "test", &node, &error) &&
           lora_config_read(node, &config, &error));
    config.ignores_unmatched = true; /* so that one list of names serves every family */
    ASSERT(model_add_lora(model, &config, &error));
    for (int i = 0; i < model->parameter_count; i++)
        model->parameters[i].in_base = false;
    for (int i = 0; i < model->lora->modules.count; i++)
        model->parameters[model->lora->modules.items[i].b.index].init_std = (float)INIT_STD;
}

Model test_model_build(Pool *pool, TestModel shape)
{
    if (shape.toy_encoder_decoder)
        return toy_build(pool, shape);
    const char *keys = shape.config_keys ? shape.config_keys : "model_type: llama";
    bool is_t5 = strstr(keys, "t5");
    /* Each format takes as many of the sizes as it needs. */
    const char *sizes = "hidden_size: %d, intermediate_size: %d, num_hidden_layers: %d, num_attention_heads: %d, "
                        "num_key_value_heads: %d, head_dim: %d";
    if (strstr(keys, "gpt2"))
        sizes = "n_embd: %d, n_inner: %d, n_layer: %d, n_head: %d";
    else if (is_t5)
        sizes = "d_model: %d, d_ff: %d, num_layers: %d, num_heads: %d, num_attention_heads: %d, d_kv: %d";
    sizes = pool_format(pool, sizes, shape.hidden, shape.intermediate, shape.layers, shape.heads, shape.kv_heads,
                        shape.head_dim);
    const char *text = pool_format(pool, "{%s, %s, vocab_size: %d, tie_word_embeddings: %s, initializer_%s: %g}", keys,
                                   sizes, shape.vocab_size, shape.tied ? "true" : "false", is_t5 ? "factor" : "range",
                                   is_t5 ? 1.0 : INIT_STD);
    Node *config = NULL;
    Model model;
    Error error;
    ASSERT(yaml_parse_argument(pool, text, "test", &config, &error) && model_from_config(pool, config, &model, &error));
    for (int i = 0; i < model.parameter_count; i++)
        if (strstr(model.parameters[i].parts[0].name, "e_score_correction_bias"))
            model.parameters[i].init_std = shape.router_bias_std;
    if (shape.lora_keys)
        adapter_add(&model, shape.lora_keys);
    return model;
}
