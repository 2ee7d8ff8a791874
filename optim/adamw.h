/* AdamW (Loshchilov and Hutter) with PyTorch's conventions. Clipping and the update are kernels; this reads the
 * settings and works out the factors of one step. */
#pragma once

#include "core/config/fields.h"
#include "kernels/ops.h"

typedef struct {
    int name;
    double betas[2];
    double epsilon;
    double weight_decay;
    double clip_norm; /* 0 turns clipping off */
    const Node *betas_node;
} OptimizerConfig;

/* `node` may be NULL. */
MUST_CHECK bool optimizer_read(const Node *node, OptimizerConfig *optimizer, Error *error);
json_t *optimizer_write(const OptimizerConfig *optimizer);

/* `update` counts from 1, and skips steps that diverged. */
AdamwFactors adamw_factors(const OptimizerConfig *optimizer, double rate, int64_t update, bool decays);
