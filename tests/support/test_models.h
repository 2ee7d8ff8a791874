/* Small models for tests: the real families, and a toy family that exists only here. */
#pragma once

#include "models/nn/model.h"

typedef struct {
    int vocab_size, hidden, intermediate, layers, heads, kv_heads, head_dim;
    bool tied;
    /* Further keys of the config, in place of "model_type: llama". GPT-2 ignores `kv_heads` and `head_dim`. */
    const char *config_keys;
    float router_bias_std; /* for MiniMax-M2: well above 1, it sends all of a layer's tokens to the same experts */
    /* The keys of `model.lora`, or NULL. B is drawn too, so that A matters at once. The base is drawn like any frozen
     * parameter, since there is no file to read it from. */
    const char *lora_keys;

    /* The toy family encodes rows of features, and cross-attends to them. It has what Llama lacks: two hidden states of
     * different lengths, parameters that every layer shares, frozen parameters, and inputs that are not token ids. */
    bool toy_encoder_decoder;
    bool splices; /* its encoder inputs have three rows instead, of which two replace placeholder tokens */
} TestModel;

/* These T5s have dropout, and distances beyond their last bucket. */
#define TEST_T5 "model_type: t5, relative_attention_num_buckets: 8, relative_attention_max_distance: 9"
#define TEST_GATED_T5 TEST_T5 ", feed_forward_proj: gated-gelu"

/* The toy family's rows of features are `hidden` wide. */
Model test_model_build(Pool *pool, TestModel shape);
