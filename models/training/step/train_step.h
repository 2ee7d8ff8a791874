/* One optimizer step, and the loss of one validation batch. Both are collective, and all ranks get the same result. */
#pragma once

#include "models/training/step/executor.h"
#include "optim/adamw.h"

typedef struct {
    double loss;      /* NaN if it was not finite, or the loss mask kept no token */
    double grad_norm; /* before gradient clipping; NaN if the step diverged */
    /* If the step diverged, and so changed nothing, this is "loss" or the tensor whose gradient overflowed. It is NULL
     * otherwise. */
    const char *diverged_tensor;
    uint64_t fingerprint; /* of the state after the step */
    int64_t rows;         /* of the batch */
    double attended;      /* the share of the unmasked pairs of a query and a key that lie within one document */
} StepResult;

/* `batch` is the global batch, of which each data-parallel rank trains its own part. */
StepResult train_step(TrainState *state, Executor *executor, const Batch *batch, const OptimizerConfig *optimizer,
                      double lr);

/* Returns the mean loss over the tokens that the batch's loss mask keeps. */
double eval_step(TrainState *state, Executor *executor, const Batch *batch);
