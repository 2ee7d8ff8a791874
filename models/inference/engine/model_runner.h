/* The model runner executes scheduled batches on this rank's part of the model. It owns the KV cache and the
 * activations, and borrows the weights. It runs the same forward pass as training does, so a token gets the same logits
 * in both. */
#pragma once

#include "models/inference/plan.h"
#include "models/nn/micro_batch.h"

typedef struct {
    InferencePlan plan;
    Pass pass;
    MicroBatch micro_batch; /* its arena holds a batch's inputs, and the hidden states between units */
    Arena scratch;          /* for the activations within one unit */
    ExtensionHook extension_hook;
    bool was_idle; /* the last batch needed no forward pass */
} ModelRunner;

/* Traces the largest batch of a plan, and returns the device memory that it needs besides the weights and the KV cache.
 * Unless `accesses` is NULL, it collects how the ops access each parameter. */
int64_t model_runner_measure(const InferencePlan *plan, WeightAccess *accesses);

/* Returns the part of a plan's memory that may lie in a borrowed workspace: the KV cache and the activations. */
int64_t model_runner_workspace_bytes(const InferencePlan *plan);

/* Returns the device memory that each block of the KV cache takes on this rank. */
int64_t model_runner_kv_block_bytes(const Placement *placement);

/* Collective. Allocates the KV cache and the activations. Free the pool on every rank at once. */
MUST_CHECK bool model_runner_open(Pool *pool, const InferencePlan *plan, Weights *weights, ModelRunner *runner,
                                  Error *error);

/* Collective over the ranks that hold one copy of the weights between them, of which each data-parallel rank has its
 * own batch, perhaps an empty one. Launches the forward pass of a batch, which must stay untouched until the compute
 * stream has finished. On the last pipeline stage it returns the [logits, vocab_size] that the batch asks for. For
 * TASK_LOSS it instead adds the loss of `targets`, one for each token, to `pass.loss`. A replica, which no other rank
 * needs, skips an empty batch. */
Tensor model_runner_execute(ModelRunner *runner, const ScheduledBatch *batch, const int32_t *targets);

/* On the last pipeline stage, returns the [hidden states, hidden_size] that the last batch asked for, in the dtype of
 * the activations. It has no rows if the batch asked for none. */
Tensor model_runner_hidden_states(const ModelRunner *runner);
