/* Small models for tests: Llama, and a family that exists only here. */
#pragma once

#include "models/nn/model.h"

typedef struct {
    /* The reader encodes rows of features, and attends to them. It has what Llama lacks: two boundary tensors of
     * different lengths, parameters that every block shares, frozen parameters, and rows that enter in place of
     * embeddings. */
    bool toy_encoder_decoder;
    int vocab_size, hidden, intermediate, layers, heads, kv_heads, head_dim;
    bool tied;
    const char *config_keys; /* of a config, in place of "model_type: llama"; with gpt2, `kv_heads` and `head_size` are
                                unused */
    bool splices;            /* the reader's exhibits have three rows, of which two take the places of tokens */
} TestModel;

/* With dropout, and with distances that go beyond the last bucket. */
#define TEST_T5 "model_type: t5, relative_attention_num_buckets: 8, relative_attention_max_distance: 9"
#define TEST_GATED_T5 TEST_T5 ", feed_forward_proj: gated-gelu"

/* Its feature rows are `hidden` wide. */
Model test_model_build(Pool *pool, TestModel shape);
