/* A sparse mixture of experts (Shazeer and others): a router picks a few gated feed-forward networks for each token,
 * and their results are mixed by its weights. No token is dropped. Each tensor rank holds whole experts and all tokens.
 */
#pragma once

#include "models/nn/pass.h"

/* It must outlive the pass. */
typedef struct {
    int64_t count, active;
    Scoring scoring;
    double jitter; /* of its input, in training */
    Parameter router;
    bool corrected;
    Parameter correction;    /* if so, added to the scores by which experts are chosen, but not to their weights */
    Parameter gate_up, down; /* stacks, of each expert's [gate; up] and of its down */

    /* Training adds this times each sequence's balancing loss, which pools so many layers. */
    double balance;
    int64_t layers;
    bool is_last;
} Experts;

/* The `load` counts each sequence's choices of each expert in the layers so far, and must be handed from one to the
 * next. It is absent before the first layer, after the last, and where nothing is balanced. */
typedef struct {
    Tensor out, load;
} Mixed;

Mixed nn_experts(Pass *pass, const Experts *experts, Tensor x, Tensor load);
