/* Qwen2 and Qwen2.5 (Yang and others): Llama with biases on Q, K and V, and an optional sliding window. */
#include "models/families/llama.h"

bool qwen2_config_read(Model *model, const Node *node, LlamaConfig *config, Error *error)
{
    *config = llama_config_defaults();
    config->context_length = 32768;
    config->default_kv_heads = 32;
    config->attention.sliding_window = 4096;
    config->qkv_bias = true;
    return llama_config_parse(model, node, qwen_window_fields, config, error);
}

bool qwen2_build(Model *model, const Node *node, Error *error)
{
    return llama_build_with(model, node, qwen2_config_read, llama_add_layer, error);
}
