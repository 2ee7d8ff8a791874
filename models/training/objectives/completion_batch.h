/* A step's prompts and completions, packed as documents into the rows of a batch. A loss that is a function of the
 * completions' log-probabilities needs only the two calls here: one gives those, and the other takes the loss's
 * derivative by each. Every rank holds all sequences and gets all results, so the loss itself is plain host code, and
 * no layout can change it. Every call is collective.
 *
 * An array "by token" has one element for each token of each completion, in the order of the sequences. */
#pragma once

#include "data/prompt_completion.h"
#include "models/training/step/train_step.h"

typedef struct {
    TrainState *state;
    Executor *executor;
    const PromptCompletion *sequences;
    int64_t count;
    double temperature; /* the policy is softmax(logits / temperature) */

    /* completion_batch_pack sets the rest. */
    int64_t tokens;            /* of the prompts and the completions */
    int64_t completion_tokens; /* the size of an array by token */
    Range *completions;        /* [sequences]: each one's part of such an array */
    int64_t *offsets;          /* [sequences]: where each starts, counted through all rows of the batch */
    Batch batch;               /* this rank's rows */
} CompletionBatch;

/* Returns the most host memory that each rank takes for a step's sequences, and for an objective's arrays by token. */
static inline int64_t completion_batch_host_bytes(BatchShape shape)
{
    enum { BYTES_PER_SEQUENCE = 256, BYTES_PER_TOKEN = 40 };
    return shape.batch_size * (BYTES_PER_SEQUENCE + shape.sequence_length * BYTES_PER_TOKEN);
}

/* Fills as few rows as it can. There may be no more sequences than the executor's shape has rows, and none may be
 * longer than a row. They must outlive the batch. */
void completion_batch_pack(Pool *pool, CompletionBatch *batch);

/* Returns the log-probabilities, by token, under `weights`: the state's own, or any with the same placement. */
float *completion_batch_score(Pool *pool, const CompletionBatch *batch, Weights *weights);

typedef struct {
    const double *d_logprobs; /* by token: the derivative of the loss; one that is not finite makes the step diverge */
    const OptimizerConfig *optimizer;
    double lr;
    float *logprobs; /* by token: if set, it gets those of the training pass itself */
} CompletionUpdate;

/* Takes one optimizer step. The result's loss has only what the model adds, such as a MoE's load-balancing loss. */
StepResult completion_batch_train(const CompletionBatch *batch, CompletionUpdate update);

/* Returns the sum of one sequence's part of an array by token. */
double completion_batch_sum(const CompletionBatch *batch, const float *by_token, int64_t sequence);
