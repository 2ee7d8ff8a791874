/* The AdamW optimizer (Loshchilov and Hutter), with PyTorch's conventions. Gradient clipping and the update itself are
 * kernels, which train_step launches. This file reads the settings and works out the scalar factors of one step. */
#pragma once

#include "core/config/fields.h"
#include "kernels/ops.h"

typedef struct {
    int name;
    double betas[2];
    double epsilon;
    double weight_decay;
    double clip_norm; /* the largest global gradient norm; 0 turns gradient clipping off */
    const Node *betas_node;
} OptimizerConfig;

/* Reads a recipe's `optimizer`. A NULL node gives the defaults. */
MUST_CHECK bool optimizer_read(const Node *node, OptimizerConfig *optimizer, Error *error);

/* Returns the settings as a new object, with every default written out. */
json_t *optimizer_write(const OptimizerConfig *optimizer);

/* `optimizer_step` is the t of the bias correction. It counts from 1, and skips the steps that diverged. */
AdamwFactors adamw_factors(const OptimizerConfig *optimizer, double lr, int64_t optimizer_step, bool has_weight_decay);
