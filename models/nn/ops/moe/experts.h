/* This rank's experts, each a SwiGLU MLP, on rows that are sorted by expert. */
#pragma once

#include "models/nn/ops/moe/grouped_linear.h"
#include "models/nn/ops/moe/moe.h"

/* The same struct holds their gradients. */
typedef struct {
    Tensor x;         /* [rows, hidden] */
    Tensor gate_up;   /* [rows, 2 * intermediate] */
    Tensor activated; /* [rows, intermediate] */
    Tensor out;       /* [rows, hidden] */
    /* [rows, rank]: scale * x A^T of each projection's LoRA adapter; without one it has no columns */
    Tensor gate_up_low_rank, down_low_rank;
} ExpertActivations;

/* Allocates all but `out`, which the backward pass does not read. */
ExpertActivations expert_activations_alloc(Pass *pass, const MoeLayer *moe, int64_t rows);

ExpertActivations expert_activations_slice(const ExpertActivations *activations, Range rows);

/* Computes the rest from `x`. It leaves out the down projection if `out` is absent. */
void experts_forward(Pass *pass, const MoeLayer *moe, RoutedRows rows, const ExpertActivations *activations);

/* Computes the other `gradients` from that of `out`. */
void experts_input_gradient(Pass *pass, const MoeLayer *moe, const RoutedRows *rows,
                            const ExpertActivations *activations, const ExpertActivations *gradients);

void experts_weight_gradient(Pass *pass, const MoeLayer *moe, const RoutedRows *rows,
                             const ExpertActivations *activations, const ExpertActivations *gradients);
