/* T5's config, as transformers reads it. */
#pragma once

#include "models/families/configs/config.h"
#include "models/nn/ops/attention/relative_position.h"

typedef struct {
    int64_t vocab_size, hidden_size, intermediate_size, encoder_layers, decoder_layers, context_length;
    int64_t decoder_start_token;
    AttentionConfig attention; /* its dropout is the whole model's */
    RelativePositionConfig relative_position;
    double norm_eps;
    double init_factor; /* it multiplies every initial value */
    int activation;     /* among activation_names */
    bool is_gated, tie_embeddings, scale_decoder_outputs;

    /* These keys are only recorded, or go into the members above. */
    const char *feed_forward_proj;
    double classifier_dropout;
    bool is_encoder_decoder, is_decoder;
} T5Config;

/* It also records the config in the model. */
MUST_CHECK bool t5_config_read(Model *model, const Node *node, T5Config *config, Error *error);
