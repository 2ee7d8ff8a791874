/* Mistral (Jiang and others): Llama with sliding-window attention. */
#include "models/families/llama.h"

bool mistral_config_read(Model *model, const Node *node, LlamaConfig *config, Error *error)
{
    static const Field fields[] = {{LLAMA_FIELD("layer_types", FIELD_NODE, layer_types)}, {0}};
    *config = llama_config_defaults();
    config->context_length = 131072;
    config->default_kv_heads = 8;
    config->attention.sliding_window = 4096;
    return llama_config_parse(model, node, config_fields_join(model->pool, sliding_window_fields, fields), config,
                              error);
}

bool mistral_build(Model *model, const Node *node, Error *error)
{
    return llama_build_with(model, node, mistral_config_read, llama_add_layer, error);
}
