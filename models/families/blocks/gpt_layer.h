/* The transformer layer that GPT-2 and ViT share: pre-norm, with LayerNorm, biases, dropout and an MLP without a gate.
 */
#pragma once

#include "models/families/blocks/parameters.h"

typedef struct {
    /* The modules' names. The last two are prefixes, of "q_proj", "up_proj" and the like. */
    const char *layer_prefix, *attention_norm_name, *mlp_norm_name, *attention_prefix, *mlp_prefix;
    AttentionConfig attention;
    int64_t hidden_size, intermediate_size;
    Activation activation;
    bool qkv_bias;
    double dropout, norm_eps;
    double init_std;
    double residual_init_std; /* for the two matrices that write to the residual stream */
} GptLayerConfig;

typedef struct {
    AttentionConfig attention;
    Norm attention_norm, mlp_norm;
    Linear qkv, output, up, down;
    Activation activation;
    double dropout;
} GptLayer;

/* Adds its parameters to the model's newest unit. */
GptLayer gpt_layer_add(Model *model, const GptLayerConfig *config);

/* `self` is a GptLayer. */
UnitForward gpt_layer_forward;
