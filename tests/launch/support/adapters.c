#include "tests/launch/support/adapters.h"

#include <stdlib.h>

#include "core/math/rng.h"
#include "models/weights/formats/tensor_file.h"

enum { RANK = 3, ALPHA = 5, MAX_TENSORS = 256 };

void adapter_suite_enter(void)
{
    shell_enter();
    setenv("MODELS", MODELS, true);
    setenv("HF_HUB_OFFLINE", "1", true);
    setenv("HF_HOME", "cache", true);
    shell_ok("cp -r \"$MODELS/llama\" base");
    text_put("lora.yaml", "output: run\n"
                          "model: {from: base, lora: {rank: 3, alpha: 5, targets: [q_proj, down_proj]}}\n"
                          "data: {sources: {text: {path: text.txt}}}\n"
                          "curriculum: [{steps: 4, sequence_length: 8, batch_size: 2, learning_rate: 0.02}]\n"
                          "checkpoint: {every: 2}\n");
}

typedef struct {
    StoredTensor shapes[MAX_TENSORS];
    float *values[MAX_TENSORS];
    int count;
} Tensors;

/* Returns the values of the tensor with this name, which start as zeros if it is new. */
static float *tensor_get(Tensors *tensors, StoredTensor shape)
{
    for (int i = 0; i < tensors->count; i++)
        if (strcmp(tensors->shapes[i].name, shape.name) == 0)
            return tensors->values[i];
    cr_assert_lt(tensors->count, MAX_TENSORS);
    shape.type = STORED_F32;
    tensors->shapes[tensors->count] = shape;
    return tensors->values[tensors->count++] =
               POOL_NEW(test_pool(), float, (stored_rows(&shape) * stored_columns(&shape)));
}

static bool rows_produce(void *context, int index, Range rows, float *values, Error *error)
{
    const Tensors *tensors = context;
    int64_t columns = stored_columns(&tensors->shapes[index]);
    memcpy(values, tensors->values[index] + rows.first * columns, (size_t)(rows.count * columns) * sizeof *values);
    return true;
}

static void tensors_write(Tensors *tensors, const char *folder, const char *name, TensorFormat format)
{
    TensorStream stream = {
        .tensors = tensors->shapes, .count = tensors->count, .produce = rows_produce, .context = tensors};
    ASSERT_OK(folder_create(folder, test_error()) &&
              tensor_file_write(path_join(test_pool(), folder, name), format, &stream, test_error()));
}

static float *matrix_get(Tensors *tensors, const TestAdapter *adapter, const char *module, char letter, int64_t rows,
                         int64_t columns)
{
    const char *name = pool_format(test_pool(), "base_model.model.%s.lora_%c%s.weight", module, letter,
                                   adapter->is_old ? ".default" : "");
    return tensor_get(tensors, (StoredTensor){.name = name, .dimensions = 2, .shape = {rows, columns}});
}

/* Draws a module's A and B, and adds their scaled product to its weight. */
static void module_adapt(Tensors *tensors, const TestAdapter *adapter, const StoredTensor *stored, float *weight)
{
    const char *module = pool_strndup(test_pool(), stored->name, strlen(stored->name) - strlen(".weight"));
    int64_t outputs = stored->shape[adapter->is_transposed], inputs = stored->shape[!adapter->is_transposed];
    int64_t expert = 0, experts = 1;
    const char *moe = strstr(module, "block_sparse_moe.experts.");
    if (moe && adapter->stacks_experts) {
        json_t *config = json_read_or_fail(path_join(test_pool(), adapter->base, "config.json"));
        experts = INTEGER_AT(config, "num_local_experts");
        expert = strtol(moe + strlen("block_sparse_moe.experts."), NULL, 10);
        module = pool_format(test_pool(), "%.*smlp.experts", (int)(moe - module), module);
    }
    float *a = matrix_get(tensors, adapter, module, 'A', experts * RANK, inputs) + expert * RANK * inputs;
    float *b = matrix_get(tensors, adapter, module, 'B', outputs, RANK * experts) + expert;
    Rng rng = rng_create(stored->name, 1);
    for (int64_t i = 0; i < RANK * inputs; i++)
        a[i] = (float)rng_uniform(&rng, -0.25, 0.25);
    for (int64_t i = 0; i < outputs * RANK; i++)
        b[i * experts] = (float)rng_uniform(&rng, -0.25, 0.25);
    for (int64_t o = 0; o < outputs; o++)
        for (int64_t i = 0; i < inputs; i++)
            for (int64_t r = 0; r < RANK; r++)
                weight[adapter->is_transposed ? i * outputs + o : o * inputs + i] +=
                    (float)ALPHA / RANK * b[(o * RANK + r) * experts] * a[r * inputs + i];
}

static void head_save(Tensors *own, Tensors *merged, StoredTensor shape)
{
    shape.name = "lm_head.weight";
    float *head = tensor_get(merged, shape);
    shape.name = "base_model.model.lm_head.weight";
    float *saved = tensor_get(own, shape);
    Rng rng = rng_create(shape.name, 1);
    for (int64_t i = 0; i < shape.shape[0] * shape.shape[1]; i++)
        head[i] = saved[i] = (float)rng_uniform(&rng, -0.5, 0.5);
}

void adapter_write(TestAdapter adapter)
{
    Pool *pool = test_pool();
    json_t *targets = json_array();
    char *words = pool_format(pool, "%s", adapter.modules);
    for (const char *word = strsep(&words, " "); word; word = strsep(&words, " "))
        json_array_append_new(targets, json_string(word));

    TensorFile base;
    ASSERT_OK(tensor_file_open(pool, adapter.base, &base, test_error()));
    Tensors *own = POOL_NEW(pool, Tensors, 1), *merged = POOL_NEW(pool, Tensors, 1);
    for (const StoredTensor *stored = base.tensors; stored < base.tensors + base.count; stored++) {
        float *weight = tensor_get(merged, *stored);
        ASSERT_OK(stored_read(stored, (Range){0, stored_rows(stored)}, (Range){0, stored_columns(stored)}, weight,
                              test_error()));
        for (size_t i = 0; i < json_array_size(targets); i++)
            if (strstr(stored->name, pool_format(pool, ".%s.weight", json_string_value(json_array_get(targets, i)))))
                module_adapt(own, &adapter, stored, weight);
    }
    if (adapter.saves_head)
        head_save(own, merged, *tensor_file_find(&base, "model.embed_tokens.weight"));
    tensors_write(own, adapter.folder, adapter.is_old ? "adapter_model.bin" : "adapter_model.safetensors",
                  adapter.is_old ? FORMAT_TORCH : FORMAT_SAFETENSORS);
    tensors_write(merged, pool_format(pool, "%s-merged", adapter.folder), "model.safetensors", FORMAT_SAFETENSORS);
    shell_ok("cp %s/config.json %s-merged", adapter.base, adapter.folder);
    if (adapter.saves_head)
        json_file_set(pool_format(pool, "%s-merged/config.json", adapter.folder), "tie_word_embeddings", "false");

    json_t *config = json_own(pool, json_pack("{s:s,s:s,s:i,s:i,s:o}", "peft_type", "LORA", "base_model_name_or_path",
                                              adapter.base, "r", RANK, "lora_alpha", ALPHA, "target_modules", targets));
    json_object_update(config, json_parse_or_fail(quoted("{%s}", adapter.config ? adapter.config : "")));
    ASSERT_OK(json_write(path_join(pool, adapter.folder, "adapter_config.json"), config, test_error()));
}

void json_file_set(const char *path, const char *key, const char *value)
{
    json_t *root = json_read_or_fail(path);
    json_object_update(root, json_parse_or_fail(quoted("{'%s': %s}", key, value)));
    ASSERT_OK(json_write(path, root, test_error()));
}
