/* Steering takes some rows of a pass off the model's usual course, with no help from the family: seeded noise stands in
 * for their embeddings, they are reflected after each block, and seeds may choose their experts. Other rows are left
 * alone, to the bit. It is for inference only, and each call does nothing in a pass without such rows. */
#pragma once

#include "models/nn/pass.h"

/* The blocks that tokens go through. 0 for a model that cannot be steered. */
int64_t steering_blocks(const Model *model);

void steering_embed(Pass *pass, Tensor embedded);
void steering_route(Pass *pass, Tensor logits, int64_t active_experts);

/* For the residual stream as it leaves the pass's unit. */
void steering_reflect(Pass *pass, Tensor stream);
