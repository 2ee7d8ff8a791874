/* The arguments of the activation functions, alone and in gated units such as SwiGLU and GeGLU. */
#pragma once

#include "core/tensor.h"

/* Each of these is x times a gate between 0 and 1. */
typedef enum {
    ACTIVATION_SILU,
    ACTIVATION_GELU_TANH,
    ACTIVATION_GELU_ERF,
    ACTIVATION_GELU_SIGMOID, /* QuickGELU */
    ACTIVATION_RELU,
} Activation;

/* out = activation(gate) * up */
typedef struct {
    Tensor out; /* [tokens, intermediate] */
    Tensor x;   /* [tokens, 2 * intermediate]: gate, and then up */
    Activation activation;
    Tensor row_count; /* [1, 1] int32, optional: later rows are left alone. Only the device knows it in a MoE layer */
} GatedActivationForwardArgs;

typedef struct {
    Tensor d_x;   /* [tokens, 2 * intermediate] */
    Tensor d_out; /* [tokens, intermediate] */
    Tensor x;     /* [tokens, 2 * intermediate] */
    Activation activation;
    Tensor row_count;
} GatedActivationBackwardArgs;

/* out = activation(x). Given `d_out`, it is the backward pass instead, and `out` takes the gradient of x. */
typedef struct {
    Tensor out, x, d_out; /* [tokens, columns] */
    Activation activation;
} ActivationArgs;
