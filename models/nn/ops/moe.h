/* A sparse mixture of experts (Shazeer and others): a router picks a few gated feed-forward networks for each token,
 * and their results are mixed by its weights. No token is dropped. Each tensor rank holds whole experts and all tokens.
 */
#pragma once

#include "models/nn/pass.h"

/* It must outlive the pass. */
typedef struct {
    int64_t expert_count, top_k;
    RouterScoring scoring;
    double jitter; /* of its input, in training */
    Parameter router;
    bool has_correction_bias;
    Parameter correction_bias; /* if so, added to the scores by which experts are chosen, but not to their weights */
    Parameter gate_up, down;   /* stacks, of each expert's [gate; up] and of its down */

    /* Training adds this times each sequence's balancing loss, which pools so many layers. */
    double aux_loss_coef;
    int64_t layer_count;
    bool is_last_layer;
} MoeLayer;

/* The `load` counts each sequence's choices of each expert in the layers so far, and must be handed from one to the
 * next. It is absent before the first layer, after the last, and where nothing is balanced. */
typedef struct {
    Tensor out, expert_counts;
} MoeOutput;

MoeOutput nn_moe(Pass *pass, const MoeLayer *experts, Tensor x, Tensor load);
