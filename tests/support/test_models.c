#include "tests/support/test_models.h"

#include <string.h>

#include "core/yaml.h"
#include "models/families/families.h"
#include "models/nn/ops.h"

/* Larger than usual, so that attention and the gates are far from linear. */
#define DEVIATION 0.15f

typedef struct {
    Parameter table, projector;
    Norm norm;
} Ends;

typedef struct {
    Heads heads;
    Norm norm, memory_norm;
    Parameter query, key_value, output, gate_up, down;
    Parameter qkv; /* in a block of self-attention */
    bool revises_memory;
} Block;

static Boundary features_forward(Pass *pass, const void *self, Boundary in)
{
    const Ends *entry = self;
    Tensor rows = pass->inputs->exhibits.features;
    return boundary_of(nn_add(pass, rows, nn_linear(pass, rows, entry->projector)));
}

static Boundary mixer_forward(Pass *pass, const void *self, Boundary in)
{
    const Block *block = self;
    Tensor attended = nn_self_attention(pass, &block->heads, nn_linear(pass, in.tensors[0], block->qkv));
    return boundary_of(nn_add(pass, in.tensors[0], nn_linear(pass, attended, block->output)));
}

static Boundary entry_forward(Pass *pass, const void *self, Boundary in)
{
    const Ends *entry = self;
    return (Boundary){2, {nn_embed(pass, entry->table), in.tensors[0]}};
}

static Boundary splice_forward(Pass *pass, const void *self, Boundary in)
{
    const Ends *entry = self;
    return boundary_of(nn_splice(pass, nn_embed(pass, entry->table), in.tensors[0]));
}

/* Every other block hands the memory on untouched, so its gradient has to pass straight through. */
static Boundary block_forward(Pass *pass, const void *self, Boundary in)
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
    return (Boundary){2, {x, memory}};
}

static Boundary exit_forward(Pass *pass, const void *self, Boundary in)
{
    const Ends *head = self;
    return nn_language_head(pass, nn_norm(pass, in.tensors[0], &head->norm), head->table);
}

static Parameter matrix_add(Model *model, ParameterSpec spec)
{
    spec.deviation = DEVIATION;
    return model_add_parameter(model, spec);
}

static Norm norm_add(Model *model, const char *name, int width, bool frozen)
{
    ParameterSpec spec = {{{name, width}}, .mean = 1.0f, .deviation = DEVIATION, .frozen = frozen};
    return (Norm){model_add_parameter(model, spec), 1e-5f};
}

static const Block *block_add(Model *model, TestModel shape, int layer, const Block *first)
{
#define PART(name, rows) ((Part){pool_format(model->pool, "%d." name, layer), rows})
    int queries = shape.heads * shape.head_size;
    int keys = shape.kv_heads * shape.head_size;
    Block *block = POOL_NEW(model->pool, Block, 1);
    model_add_unit(model, (Unit){block_forward, block, .is_block = true, .cache_width = 2 * (int64_t)keys});
    if (first) {
        *block = *first;
        model_share_parameter(model, first->norm.weight);
        model_share_parameter(model, first->key_value);
    } else {
        block->heads = (Heads){shape.heads, shape.kv_heads, shape.head_size};
        block->norm = norm_add(model, "shared.norm", shape.hidden, false);
        block->key_value =
            matrix_add(model, (ParameterSpec){{{"shared.key", keys}, {"shared.value", keys}}, shape.hidden, CUT_ROWS});
    }
    block->memory_norm = norm_add(model, PART("frozen_norm", 0).name, shape.hidden, true);
    block->query =
        matrix_add(model, (ParameterSpec){{PART("frozen_query", queries)}, shape.hidden, CUT_ROWS, .frozen = true});
    block->output = matrix_add(model, (ParameterSpec){{PART("output", shape.hidden)}, queries, CUT_COLUMNS});
    block->revises_memory = layer % 2 == 0;
    if (block->revises_memory) {
        Part gate = PART("gate", shape.intermediate);
        block->gate_up = matrix_add(model, (ParameterSpec){{gate, PART("up", gate.rows)}, shape.hidden, CUT_ROWS});
        block->down = matrix_add(model, (ParameterSpec){{PART("down", shape.hidden)}, gate.rows, CUT_COLUMNS});
    }
    return block;
#undef PART
}

static void mixer_add(Model *model, TestModel shape, int layer, bool in_encoder)
{
#define PART(name, rows) ((Part){pool_format(model->pool, "mixer.%d." name, layer), rows})
    int queries = shape.heads * shape.head_size;
    int keys = shape.kv_heads * shape.head_size;
    Block *block = POOL_NEW(model->pool, Block, 1);
    model_add_unit(model, (Unit){mixer_forward, block, true, in_encoder, in_encoder ? 0 : 2 * (int64_t)keys});
    block->heads = (Heads){shape.heads, shape.kv_heads, shape.head_size};
    block->qkv = matrix_add(
        model, (ParameterSpec){{PART("q", queries), PART("k", keys), PART("v", keys)}, shape.hidden, CUT_ROWS});
    block->output = matrix_add(model, (ParameterSpec){{PART("output", shape.hidden)}, queries, CUT_COLUMNS});
#undef PART
}

static Model reader_build(Pool *pool, TestModel shape)
{
    Model model = {.pool = pool, .leaves = shape.kv_heads, .vocabulary = shape.vocabulary};
    model.schema = "{prefix: '', tensors: {'*': {}, '*.*': {}, '*.*.*': {}}, ignored: []}";
    model.encoder =
        shape.splices ? (Encoder){ENCODER_SPLICED, shape.hidden, 3, {1, 2}} : (Encoder){ENCODER_ATTENDED, shape.hidden};
    Ends *entry = POOL_NEW(pool, Ends, 1);
    model_add_unit(&model, (Unit){features_forward, entry, .in_encoder = true});
    entry->projector = matrix_add(&model, (ParameterSpec){{{"projector", shape.hidden}}, shape.hidden});
    mixer_add(&model, shape, 0, true);
    model_add_unit(&model, (Unit){shape.splices ? splice_forward : entry_forward, entry});
    entry->table = matrix_add(&model, (ParameterSpec){{{"table", shape.vocabulary}}, shape.hidden, CUT_ROWS});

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
    head->table = shape.tied
                      ? model_share_parameter(&model, entry->table)
                      : matrix_add(&model, (ParameterSpec){{{"head", shape.vocabulary}}, shape.hidden, CUT_ROWS});
    return model;
}

Model test_model_build(Pool *pool, TestModel shape)
{
    if (shape.reader)
        return reader_build(pool, shape);
    const char *keys = shape.keys ? shape.keys : "model_type: llama";
    bool is_t5 = strstr(keys, "t5");
    const char *sizes = strstr(keys, "gpt2") ? "n_embd: %d, n_inner: %d, n_layer: %d, n_head: %d"
                        : is_t5
                            ? "d_model: %d, d_ff: %d, num_layers: %d, num_heads: %d, num_attention_heads: %d, d_kv: %d"
                            : "hidden_size: %d, intermediate_size: %d, num_hidden_layers: %d, "
                              "num_attention_heads: %d, num_key_value_heads: %d, head_dim: %d";
    sizes = pool_format(pool, sizes, shape.hidden, shape.intermediate, shape.layers, shape.heads, shape.kv_heads,
                        shape.head_size);
    const char *text = pool_format(pool, "{%s, %s, vocab_size: %d, tie_word_embeddings: %s, initializer_%s: %g}", keys,
                                   sizes, shape.vocabulary, shape.tied ? "true" : "false", is_t5 ? "factor" : "range",
                                   is_t5 ? 1.0 : DEVIATION);
    Node *config = NULL;
    Model model;
    Error error;
    ASSERT(yaml_parse_argument(pool, text, "test", &config, &error) && model_from_config(pool, config, &model, &error));
    return model;
}
