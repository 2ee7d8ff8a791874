/* The block that GPT-2 and ViT share: pre-norm, with LayerNorm, biases, dropout and an MLP without a gate. */
#pragma once

#include "models/families/blocks/config.h"

/* What follows a layer's prefix. The last two are prefixes too, of "q_proj" and "up_proj" and the like. */
typedef struct {
    const char *attention_norm, *mlp_norm, *attention, *mlp;
} PlainNames;

typedef struct {
    const char *prefix;
    PlainNames names;
    AttentionConfig heads;
    int64_t hidden, inner;
    Activation activation;
    bool biases_qkv;
    double dropout, norm_epsilon;
    double deviation, residual_deviation; /* the second is of the two matrices that write to the residual stream */
} PlainSpec;

typedef struct {
    AttentionConfig heads;
    Norm attention_norm, mlp_norm;
    Linear qkv, output, up, down;
    Activation activation;
    double dropout;
} PlainBlock;

/* Its parameters join the newest unit. */
PlainBlock plain_block_add(Model *model, const PlainSpec *spec);

/* `self` is a PlainBlock. */
HiddenStates plain_block_forward(Pass *pass, const void *self, HiddenStates in);
