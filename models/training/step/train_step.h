/* One optimizer step, and the loss of one batch. Both are collective, and give every rank the same result. */
#pragma once

#include "models/training/step/executor.h"
#include "optim/adamw.h"

typedef struct {
    double loss;                 /* NaN if it was not finite, or the batch had no targets */
    double grad_norm;            /* before clipping; NaN if the step diverged */
    const char *diverged_tensor; /* the tensor whose gradient did, and then the step changed nothing; otherwise NULL */
    uint64_t fingerprint;
} StepResult;

StepResult train_step(TrainState *state, Executor *executor, const Batch *batch, const OptimizerConfig *optimizer,
                      double rate);

/* The mean over the batch's counted targets. */
double eval_step(TrainState *state, Executor *executor, const Batch *batch);
