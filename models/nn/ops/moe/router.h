/* A MoE's router, with its load-balancing loss. It is replicated, so every tensor-parallel rank computes the same. */
#pragma once

#include "models/nn/ops/lora.h"
#include "models/nn/ops/moe/moe.h"

typedef struct {
    const MoeLayer *moe;
    LoraSaved lora;
    Routing routing;
    /* For the load-balancing loss. transformers takes it from a plain softmax, whatever the router itself does. */
    Routing softmax_routing;
    Tensor counts;     /* [sequences, experts], up to and with this layer; absent without that loss */
    Tensor counts_in;  /* from the layer before */
    Tensor counts_out; /* `counts` on the tape, if a further layer needs them */
} Router;

/* Allocates for the rows of `x`. */
Router router_alloc(Pass *pass, const MoeLayer *moe, Tensor x, Tensor counts_in);

void router_forward(Pass *pass, const Router *router, Tensor x);

/* Takes this tensor-parallel rank's part of the top-k weights' gradient, and adds to that of `x` on the tape. Under
 * sequence parallelism `x` has only this rank's rows. */
void router_backward(Pass *pass, const Router *router, Tensor x, Tensor d_topk_weights);
