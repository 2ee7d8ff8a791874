/* Frozen parameters: a recipe's `model.freeze` has patterns for the tensors that training leaves as they are. */
#pragma once

#include "core/config/node.h"
#include "models/nn/model.h"

/* Marks the matching parameters as frozen. `patterns` is one pattern, a list, or NULL. Each is a glob for transformers'
 * name of a tensor, or for the start of such a name up to a dot. */
MUST_CHECK bool model_freeze(Model *model, const Node *patterns, Error *error);

/* The two models must have the same config. */
bool model_freezes_same_tensors(const Model *a, const Model *b);
