/* The config of Llama and its relatives, as transformers reads it. */
#pragma once

#include "models/families/blocks/config.h"
#include "models/nn/ops/moe.h"

enum { LLAMA = 1, MISTRAL = 2, QWEN2 = 4, QWEN3 = 8, MIXTRAL = 16, MINIMAX = 32 };

typedef struct {
    int variant;
    int64_t vocabulary, hidden, intermediate, layers, context_length, first_windowed, rotated_width;
    AttentionConfig heads;
    RopeConfig rotary;
    MoeLayer experts; /* without parameters; a dense model has a count of 0 */
    double norm_epsilon, deviation, rotated_share, balance;
    bool tied, attention_bias, mlp_bias, windowed, balances;
    int activation;
    const Node *scaling, *rope, *layer_types;
} LlamaConfig;

/* Also records it in the model. */
MUST_CHECK bool llama_config_read(Model *model, const Node *node, int variant, LlamaConfig *config, Error *error);

/* The heads of one layer, with its own window. */
MUST_CHECK bool llama_config_heads(const LlamaConfig *config, int layer, AttentionConfig *heads, Error *error);
