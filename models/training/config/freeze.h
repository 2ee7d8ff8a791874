/* A recipe's `model.freeze`: patterns for the tensors that training leaves as they are. */
#pragma once

#include "core/config/node.h"
#include "models/nn/model.h"

/* `patterns` is one pattern, a list, or NULL. Each is a glob for transformers' names of tensors, or for the start of
 * such a name up to a dot. */
MUST_CHECK bool model_freeze(Model *model, const Node *patterns, Error *error);

/* For two models of one config. */
bool model_freezes_same_tensors(const Model *a, const Model *b);
