/* LLaVA's config, as transformers reads it. It nests the configs of a vision tower and of a language model. */
#pragma once

#include "models/families/configs/vit_config.h"
#include "models/families/llama.h"

typedef struct {
    VitConfig tower;
    LlamaConfig text;
    LayerAdd *add_text_layer;
    int64_t feature_layer;    /* the tower's hidden state that is used: 0 is the embedding, and -1 the last layer */
    int projector_activation; /* among activation_names */
    bool projector_bias;

    /* These keys only go into the members above. */
    const Node *vision_config, *text_config, *unused;
    int64_t image_token;
    int select_strategy;
    bool tie_embeddings;
} LlavaConfig;

/* It also records the config in the model. */
MUST_CHECK bool llava_config_read(Model *model, const Node *node, LlavaConfig *config, Error *error);
