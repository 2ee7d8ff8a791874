#include "tests/support/test_models.h"

#include <string.h>

#include "core/config/yaml.h"
#include "models/families/registry.h"
#include "models/nn/ops.h"

/* Larger than usual, so that attention and the gates are far from linear. */
#define DEVIATION 0.15f

typedef struct {
    Parameter table;
    Linear projector;
    Norm norm;
} Ends;

typedef struct {
    AttentionConfig heads;
    Norm norm, memory_norm;
    Linear query, key_value, output, gate_up, down;
    Linear qkv; /* in a block of self-attention */
    bool revises_memory;
} Block;

static HiddenStates features_forward(Pass *pass, const void *self, HiddenStates in)
{
    const Ends *entry = self;
    Tensor rows = pass->inputs->encoder.features;
    return hidden_states_of(nn_add(pass, rows, nn_linear(pass, rows, entry->projector)));
}

static HiddenStates mixer_forward(Pass *pass, const void *self, HiddenStates in)
{
    const Block *block = self;
    Tensor attended = nn_self_attention(pass, &block->heads, nn_linear(pass, in.tensors[0], block->qkv));
    return hidden_states_of(nn_add(pass, in.tensors[0], nn_linear(pass, attended, block->output)));
}

static HiddenStates entry_forward(Pass *pass, const void *self, HiddenStates in)
{
    const Ends *entry = self;
    return (HiddenStates){2, {nn_embedding(pass, entry->table), in.tensors[0]}};
}

static HiddenStates splice_forward(Pass *pass, const void *self, HiddenStates in)
{
    const Ends *entry = self;
    return hidden_states_of(nn_splice(pass, nn_embedding(pass, entry->table), in.tensors[0]));
}

/* Every other block hands the memory on untouched, so its gradient has to pass straight through. */
static HiddenStates block_forward(Pass *pass, const void *self, HiddenStates in)
{
    const Block *block = self;
    Tensor x = in.tensors[0];
    Tensor memory = in.tensors[1];
    Tensor normed_memory = nn_norm(pass, memory, &block->memory_norm);
    Tensor query = nn_linear(pass, nn_norm(pass, x, &block->norm), block->query);
    Tensor attended = nn_cross_attention(pass, &block->heads, query, nn_linear(pass, normed_memory, block->key_value));
    x = nn_add(pass, x, nn_linear(pass, attended, block->output));
    if (block->revises_memory) {
        Tensor inner = nn_swiglu(pass, nn_linear(pass, normed_memory, block->gate_up));
        memory = nn_add(pass, memory, nn_linear(pass, inner, block->down));
    }
    return (HiddenStates){2, {x, memory}};
}

static HiddenStates exit_forward(Pass *pass, const void *self, HiddenStates in)
{
    const Ends *head = self;
    return nn_lm_head(pass, nn_norm(pass, in.tensors[0], &head->norm), head->table);
}

static Linear matrix_add(Model *model, ParameterSpec spec)
{
    spec.init_std = DEVIATION;
    return (Linear){.weight = model_add_parameter(model, spec)};
}

static Norm norm_add(Model *model, const char *name, int width, bool frozen)
{
    ParameterSpec spec = {.parts = {{name, width}}, .init_mean = 1.0f, .init_std = DEVIATION, .frozen = frozen};
    return (Norm){model_add_parameter(model, spec), 1e-5f};
}

static const Block *block_add(Model *model, TestModel shape, int layer, const Block *first)
{
#define PART(name, rows) ((ParameterPart){pool_format(model->pool, "%d." name, layer), rows})
    int queries = shape.heads * shape.head_dim;
    int keys = shape.kv_heads * shape.head_dim;
    Block *block = POOL_NEW(model->pool, Block, 1);
    model_add_unit(model, (Unit){.forward = block_forward,
                                 .self = block,
                                 .outputs = {{OUTPUT_TOKENS, shape.hidden}, {OUTPUT_ENCODER_ROWS, shape.hidden}},
                                 .is_layer = true,
                                 .kv_cache_width = 2 * (int64_t)keys});
    if (first) {
        *block = *first;
        model_share_parameter(model, first->norm.weight);
        model_share_parameter(model, first->key_value.weight);
    } else {
        block->heads = (AttentionConfig){shape.heads, shape.kv_heads, shape.head_dim};
        block->norm = norm_add(model, "shared.norm", shape.hidden, false);
        block->key_value = matrix_add(
            model, (ParameterSpec){{{"shared.key", keys}, {"shared.value", keys}}, shape.hidden, COLUMN_PARALLEL});
    }
    block->memory_norm = norm_add(model, PART("frozen_norm", 0).name, shape.hidden, true);
    block->query = matrix_add(model, (ParameterSpec){.parts = {PART("frozen_query", queries)},
                                                     .columns = shape.hidden,
                                                     .parallel_style = COLUMN_PARALLEL,
                                                     .frozen = true});
    block->output = matrix_add(model, (ParameterSpec){{PART("output", shape.hidden)}, queries, ROW_PARALLEL});
    block->revises_memory = layer % 2 == 0;
    if (block->revises_memory) {
        ParameterPart gate = PART("gate", shape.intermediate);
        block->gate_up =
            matrix_add(model, (ParameterSpec){{gate, PART("up", gate.rows)}, shape.hidden, COLUMN_PARALLEL});
        block->down = matrix_add(model, (ParameterSpec){{PART("down", shape.hidden)}, gate.rows, ROW_PARALLEL});
    }
    return block;
#undef PART
}

static void mixer_add(Model *model, TestModel shape, int layer, bool in_encoder)
{
#define PART(name, rows) ((ParameterPart){pool_format(model->pool, "mixer.%d." name, layer), rows})
    int queries = shape.heads * shape.head_dim;
    int keys = shape.kv_heads * shape.head_dim;
    Block *block = POOL_NEW(model->pool, Block, 1);
    model_add_unit(model, (Unit){.forward = mixer_forward,
                                 .outputs = {{in_encoder ? OUTPUT_ENCODER_ROWS : OUTPUT_TOKENS, shape.hidden}},
                                 .self = block,
                                 .is_layer = true,
                                 .in_encoder = in_encoder,
                                 .kv_cache_width = in_encoder ? 0 : 2 * (int64_t)keys});
    block->heads = (AttentionConfig){shape.heads, shape.kv_heads, shape.head_dim};
    block->qkv = matrix_add(
        model, (ParameterSpec){{PART("q", queries), PART("k", keys), PART("v", keys)}, shape.hidden, COLUMN_PARALLEL});
    block->output = matrix_add(model, (ParameterSpec){{PART("output", shape.hidden)}, queries, ROW_PARALLEL});
#undef PART
}

static Model reader_build(Pool *pool, TestModel shape)
{
    Model model = {.pool = pool, .leaves = shape.kv_heads, .vocab_size = shape.vocab_size};
    model.schema = "{prefix: '', tensors: {'*': {}, '*.*': {}, '*.*.*': {}}, ignored: []}";
    model.encoder = shape.splices ? (EncoderConfig){.mode = ENCODER_SPLICED,
                                                    .feature_size = shape.hidden,
                                                    .rows_per_input = 3,
                                                    .spliced_rows = {1, 2}}
                                  : (EncoderConfig){ENCODER_CROSS_ATTENTION, shape.hidden};
    Ends *entry = POOL_NEW(pool, Ends, 1);
    model_add_unit(&model, (Unit){.forward = features_forward,
                                  .outputs = {{OUTPUT_ENCODER_ROWS, shape.hidden}},
                                  .self = entry,
                                  .in_encoder = true});
    entry->projector = matrix_add(&model, (ParameterSpec){{{"projector", shape.hidden}}, shape.hidden});
    mixer_add(&model, shape, 0, true);
    model_add_unit(&model, (Unit){.forward = shape.splices ? splice_forward : entry_forward,
                                  .self = entry,
                                  .outputs = {{OUTPUT_TOKENS, shape.hidden},
                                              {OUTPUT_ENCODER_ROWS, shape.splices ? 0 : shape.hidden}}});
    entry->table =
        matrix_add(&model, (ParameterSpec){{{"table", shape.vocab_size}}, shape.hidden, COLUMN_PARALLEL}).weight;

    const Block *first = shape.splices ? NULL : block_add(&model, shape, 0, NULL);
    for (int layer = 1; layer < shape.layers + shape.splices; layer++) {
        if (shape.splices)
            mixer_add(&model, shape, layer, false);
        else
            block_add(&model, shape, layer, first);
    }

    Ends *head = POOL_NEW(pool, Ends, 1);
    model_add_unit(&model, (Unit){exit_forward, head});
    head->norm = norm_add(&model, "norm", shape.hidden, false);
    head->table =
        shape.tied
            ? model_share_parameter(&model, entry->table)
            : matrix_add(&model, (ParameterSpec){{{"head", shape.vocab_size}}, shape.hidden, COLUMN_PARALLEL}).weight;
    return model;
}

Model test_model_build(Pool *pool, TestModel shape)
{
    if (shape.toy_encoder_decoder)
        return reader_build(pool, shape);
    const char *keys = shape.config_keys ? shape.config_keys : "model_type: llama";
    bool is_t5 = strstr(keys, "t5");
    const char *sizes = strstr(keys, "gpt2") ? "n_embd: %d, n_inner: %d, n_layer: %d, n_head: %d"
                        : is_t5
                            ? "d_model: %d, d_ff: %d, num_layers: %d, num_heads: %d, num_attention_heads: %d, d_kv: %d"
                            : "hidden_size: %d, intermediate_size: %d, num_hidden_layers: %d, "
                              "num_attention_heads: %d, num_key_value_heads: %d, head_dim: %d";
    sizes = pool_format(pool, sizes, shape.hidden, shape.intermediate, shape.layers, shape.heads, shape.kv_heads,
                        shape.head_dim);
    const char *text = pool_format(pool, "{%s, %s, vocab_size: %d, tie_word_embeddings: %s, initializer_%s: %g}", keys,
                                   sizes, shape.vocab_size, shape.tied ? "true" : "false", is_t5 ? "factor" : "range",
                                   is_t5 ? 1.0 : DEVIATION);
    Node *config = NULL;
    Model model;
    Error error;
    ASSERT(yaml_parse_argument(pool, text, "test", &config, &error) && model_from_config(pool, config, &model, &error));
    return model;
}
