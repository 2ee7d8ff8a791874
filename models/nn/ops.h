/* The differentiable ops that families are written in. Each owns its backward pass and its collectives. Between a
 * parameter cut by rows and one cut by columns, a rank holds only its leaves' columns of an activation; elsewhere every
 * tensor rank holds all of it. */
#pragma once

#include "models/nn/pass.h"

static inline Boundary boundary_of(Tensor tensor)
{
    return (Boundary){1, {tensor}};
}

/* The rows of `table` for the input ids. */
Tensor nn_embed(Pass *pass, Parameter table);

/* x W^T */
Tensor nn_linear(Pass *pass, Tensor x, Parameter weight);

Tensor nn_add(Pass *pass, Tensor a, Tensor b);

/* silu(gate) * up, from a fused projection [gate, up]. */
Tensor nn_swiglu(Pass *pass, Tensor gate_up);

typedef struct {
    Parameter weight;
    float epsilon;
} Norm;

typedef struct {
    Tensor sum, normed;
} Residual;

Tensor nn_rms_norm(Pass *pass, Tensor x, Norm norm);
Residual nn_add_rms_norm(Pass *pass, Tensor x, Tensor addend, Norm norm);

/* It must outlive the pass. */
typedef struct {
    int64_t heads, kv_heads, head_size;
    bool rotary;
    int64_t window; /* the most keys that self-attention sees; 0 for all */
} Heads;

/* Causal attention within each document, from a fused projection [Q, K, V] that nothing else reads. */
Tensor nn_self_attention(Pass *pass, const Heads *heads, Tensor qkv);

/* From each token to all of its sequence's feature rows, given as a fused projection [K, V]. */
Tensor nn_cross_attention(Pass *pass, const Heads *heads, Tensor q, Tensor kv);

/* Ends a language model. It adds the cross-entropy of x W^T to the pass's loss and gives nothing; when predicting, it
 * gives the logits of the wanted rows. */
Boundary nn_language_head(Pass *pass, Tensor x, Parameter weight);
