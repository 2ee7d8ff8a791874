/* Clipping by the global norm. */
#pragma once

#include "kernels/ops.h"

/* The norm of a gradient from the sum of its integers' squares. Limbs may be sums over ranks, not yet carried. */
double clip_norm_of(const int64_t limbs[SQUARE_SUM_LIMBS]);

/* What the gradient is multiplied by, as in torch.nn.utils.clip_grad_norm_. A limit of 0 never clips. */
double clip_factor(double norm, double limit);
