/* Fuzzes PEFT's adapter_config.json, up to the list of tensors that it asks of a small MoE. */
#include <sys/mman.h>
#include <unistd.h>

#include "core/config/json.h"
#include "core/config/yaml.h"
#include "models/weights/sources/adapter.h"

#define MODEL_CONFIG                                                                                     \
    "{model_type: mixtral, vocab_size: 16, hidden_size: 8, intermediate_size: 8, num_hidden_layers: 2, " \
    "num_attention_heads: 2, num_key_value_heads: 1, num_local_experts: 3}"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Pool pool = {0};
    int descriptor = descriptor_own(&pool, memfd_create("config", 0));
    ASSERT(write(descriptor, data, size) == (ssize_t)size);
    Error error;
    Node *model_config = NULL, *root = NULL;
    ASSERT(yaml_parse_argument(&pool, MODEL_CONFIG, "the model", &model_config, &error));
    PeftConfig config;
    Model model;
    if (json_read(&pool, pool_format(&pool, "/proc/self/fd/%d", descriptor), &root, &error) &&
        peft_config_read(&pool, root, &config, &error) &&
        source_build_model(&pool, &(ModelSource){.config = model_config, .lora = &config.lora}, &model, &error))
        ASSERT(peft_tensors_list(&pool, &model).count >= 2 * model.lora->modules.count);
    pool_free(&pool);
    return 0;
}
