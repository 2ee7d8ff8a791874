/* GPT-2's config, as transformers reads it. */
#pragma once

#include "models/families/configs/config.h"

typedef struct {
    int64_t vocab_size, context_length, hidden_size, intermediate_size, layer_count;
    AttentionConfig attention;
    double residual_dropout, embedding_dropout, norm_eps, init_std;
    int activation; /* among activation_names */
    bool tie_embeddings;
    bool scale_by_head_dim, scale_by_layer;
    bool upcast_attention; /* it changes nothing, since scores are always fp32 */
    bool has_cross_attention;
} Gpt2Config;

/* It also records the config in the model. */
MUST_CHECK bool gpt2_config_read(Model *model, const Node *node, Gpt2Config *config, Error *error);
