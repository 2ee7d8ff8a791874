/* The differentiable ops that families are written in. Each owns its backward pass and its collectives. Between a
 * parameter cut by rows and one cut by columns, a rank holds only its leaves' columns of an activation; elsewhere every
 * tensor rank holds all of it. */
#pragma once

#include "models/nn/pass.h"

static inline HiddenStates hidden_states_of(Tensor tensor)
{
    return (HiddenStates){1, {tensor}};
}

/* The rows of `table` for the unit's input ids, and for their positions. */
Tensor nn_embedding(Pass *pass, Parameter table);
Tensor nn_position_embedding(Pass *pass, Parameter table);

/* The tokens' rows, or zeros if they are absent, with the encoder's rows in the places that the exhibits take. */
Tensor nn_splice(Pass *pass, Tensor tokens, Tensor encoded);

/* Puts the token in the first row of each exhibit, in place. It is a vector, or a matrix of one row. */
Tensor nn_class_token(Pass *pass, Tensor x, Parameter token);

/* x W^T */
Tensor nn_linear(Pass *pass, Tensor x, Parameter weight);

/* The bias is cut as the weight's rows are. */
typedef struct {
    Parameter weight, bias;
    bool has_bias;
} Linear;

/* x W^T + b */
Tensor nn_project(Pass *pass, Tensor x, Linear projection);

Tensor nn_add(Pass *pass, Tensor a, Tensor b);

/* GELU in one of its forms, or another activation. */
Tensor nn_activation(Pass *pass, Tensor x, Activation activation);

/* activation(gate) * up, from a fused projection [gate, up]. */
Tensor nn_gated_activation(Pass *pass, Tensor gate_up, Activation activation);

static inline Tensor nn_swiglu(Pass *pass, Tensor gate_up)
{
    return nn_gated_activation(pass, gate_up, ACTIVATION_SILU);
}

/* In training, zeroes a share of x and scales the rest up. Its rows are tokens, and every tensor rank must hold all of
 * it. */
Tensor nn_dropout(Pass *pass, Tensor x, double share);

/* The same for an activation of `width` columns, of which a tensor rank holds its leaves'. */
Tensor nn_dropout_partitioned(Pass *pass, Tensor x, int64_t width, double share);

Tensor nn_scale(Pass *pass, Tensor x, double factor);

/* In training, multiplies each element of x by a uniform factor within `spread` of 1. */
Tensor nn_jitter(Pass *pass, Tensor x, double spread);

/* RMSNorm, or LayerNorm if it is centred. It must outlive the pass. */
typedef struct {
    Parameter weight;
    float eps;
    bool is_layer_norm;
    Parameter bias; /* if centred */
} Norm;

typedef struct {
    Tensor sum, normed;
} NormedSum;

Tensor nn_norm(Pass *pass, Tensor x, const Norm *norm);
NormedSum nn_add_norm(Pass *pass, Tensor x, Tensor addend, const Norm *norm);

/* Each head adds a number to q . k, by the bucket of the distance from the query to the key. */
typedef struct {
    Parameter table;        /* [heads, buckets], cut by rows */
    const int32_t *buckets; /* of the distances from -reach to reach; NULL for no bias */
    int64_t max_distance;
} PositionBias;

/* It must outlive the pass. */
typedef struct {
    int64_t heads, kv_heads, head_dim;
    bool has_rope;
    int64_t sliding_window; /* the most keys that self-attention sees; 0 for all */
    double dropout;         /* of the probabilities */
    double scale;           /* of the scores; 0 for the usual 1 / sqrt(head_size) */
    Norm q_norm, k_norm;
    PositionBias bias; /* of self-attention */
} AttentionConfig;

/* Applies the two norms to Q and to K, in a fused projection [Q, K, V]: to each head, or if their weights are cut by
 * rows, to all the heads as one. */
Tensor nn_qk_norm(Pass *pass, const AttentionConfig *heads, Tensor qkv);

/* Causal attention within each document, or in an encoder unmasked attention within each exhibit, from a fused
 * projection [Q, K, V] that nothing else reads. */
Tensor nn_self_attention(Pass *pass, const AttentionConfig *heads, Tensor qkv);

/* From each token to all the rows of its document's exhibit, given as a fused projection [K, V]. Decoding keeps them in
 * the unit's cache, so they are needed in a sequence's first pass only. */
Tensor nn_cross_attention(Pass *pass, const AttentionConfig *heads, Tensor q, Tensor kv);

/* Ends a language model. It adds the cross-entropy of x W^T to the pass's loss and gives nothing; when predicting, it
 * gives the logits of the wanted rows, and after them any rows of x that steering wants. */
HiddenStates nn_lm_head(Pass *pass, Tensor x, Parameter weight);

/* The same for a classifier, whose projection is not cut, so that it may have fewer labels than there are ranks. It
 * must outlive the pass. */
HiddenStates nn_classifier_head(Pass *pass, Tensor x, const Linear *classifier);
