/* The reference model of DPO, and of GRPO's KL penalty: the policy as it was when the curriculum stage began. It is a
 * copy of the trainable parameters, sharded as the weights are and in their type. It shares every frozen parameter with
 * the policy, so under LoRA it costs a second adapter and no second base. */
#pragma once

#include "models/training/step/train_state.h"
#include "parallel/checkpoint/checkpoint.h"

/* In a checkpoint, its tensors are named "reference/NAME". */
#define REFERENCE_GROUP "reference"

/* Returns the device memory that a reference to this store's weights takes. */
int64_t reference_model_bytes(TrainableWeights *policy);

/* Collective. Gives the state a reference, whose weights are left to be copied or loaded. */
MUST_CHECK bool reference_model_open(TrainState *state, Error *error);

/* Collective. Makes it a copy of the policy. */
void reference_model_snapshot(TrainState *state);

/* Collective. Fills it from a checkpoint whose files have been verified. */
MUST_CHECK bool reference_model_load(TrainState *state, const Checkpoint *checkpoint, Error *error);

/* Frees the state's reference, if it has one. Call it on every rank at once. */
void reference_model_close(TrainState *state);
