/* What ops do with a streamed parameter of which the data needs only some rows. The host must learn which, so these
 * wait for the device. */
#pragma once

#include "models/nn/pass.h"

/* kernel_embed_forward, with the parameter for its table. */
void picking_look_up(Pass *pass, EmbeddingForwardArgs args, Parameter table);

/* Where each expert's group lies, on the host. */
Range *picking_groups(Pool *pool, Pass *pass, const ExpertGroups *groups);

/* Starts to bring the experts of a stack that have rows. */
void picking_announce(Pass *pass, Parameter stack, const Range *groups);

/* kernel_expert_matmul, for a stack that was announced. */
void picking_project(Pass *pass, Tensor y, Tensor x, Parameter stack, const Range *groups);
