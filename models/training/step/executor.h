/* The executor splits this rank's part of a batch into micro-batches, and runs their forward and backward passes in the
 * order of the pipeline schedule, like Megatron's forward_backward_func. The gradients accumulate over the
 * micro-batches. It owns the activation memory, which is planned by tracing the same code on shapes alone, and
 * allocated once. */
#pragma once

#include "models/nn/micro_batch.h"
#include "models/training/step/train_state.h"
#include "parallel/axes/pipeline_schedule.h"

/* The gradients of the hidden states between units alternate between the first two arenas. Those that are sent to the
 * previous pipeline stage have a third, since they must last until the send is done. */
enum { GRAD_ARENA_OUTGOING = 2, GRAD_ARENA_COUNT };

typedef struct {
    BatchShape shape;                                  /* of the global batch */
    int64_t micro_batch_size;                          /* the most sequences in one micro-batch */
    ActivationCheckpointMode activation_checkpointing; /* not auto */
    int64_t chunk_logits;                              /* the most logits that the head holds at once */
    int64_t min_workspace_bytes;                       /* what a generator wants to borrow */
} ExecutorConfig;

typedef struct {
    int64_t slot_count; /* the micro-batches in flight at once */
    int64_t slot_bytes, scratch_bytes, grad_arena_bytes[GRAD_ARENA_COUNT];
    int64_t workspace_bytes; /* all of those, or the config's minimum */
    int64_t rope_table_bytes, logprob_bytes;
    int64_t device_bytes; /* the workspace and these two */
    int64_t host_bytes;
} ExecutorSize;

typedef struct {
    Pass pass;
    Gradients *gradients; /* NULL while tracing */
    ExecutorConfig config;

    /* These follow the rows of a weighted batch, which vary from step to step. */
    Pool schedule_pool;
    int64_t micro_batch_count;
    PipelineSchedule train_schedule, eval_schedule;

    Arena workspace;   /* under the slots and the arenas below; it holds nothing between steps, and may be lent out */
    MicroBatch *slots; /* the micro-batches in flight, with the activations that their backward passes need */
    Tape *recompute_tape; /* under activation checkpointing, the tape of the unit that has just been recomputed */
    Arena scratch;        /* for what one unit's forward or backward pass does not keep */
    Arena grad_arenas[GRAD_ARENA_COUNT];
    HiddenStates incoming_grad;          /* from the next pipeline stage, for the next backward pass */
    ExchangeHandle outgoing_grad_handle; /* the send of the last backward pass's result */
    int32_t *host_inputs;                /* [virtual stages, this rank's sequences, inputs_scratch_count] */
    Tensor logprobs;                     /* [this rank's tokens, 1], for a weighted batch */
} Executor;

/* Returns the gradient accumulation steps. They are the same on every rank, since FSDP's collectives must stay in step,
 * so a rank with fewer sequences runs some empty micro-batches. */
int64_t executor_micro_batch_count(ExecutorConfig config, const Mesh *mesh);

/* Returns the memory that executor_open would allocate. */
ExecutorSize executor_measure(const Placement *placement, const Backend *backend, ExecutorConfig config);

MUST_CHECK bool executor_open(Pool *pool, TrainState *state, ExecutorConfig config, Executor *executor, Error *error);

/* Both add `loss_scale` times the loss of each token that the loss mask keeps to the state's totals. The batch may have
 * fewer sequences than were planned, and must stay untouched until the compute stream has finished. */
void executor_forward_backward(Executor *executor, const Batch *batch, float loss_scale);
void executor_forward_only(Executor *executor, const Batch *batch, float loss_scale);

/* Waits for the pass over a weighted batch, and returns its targets' log-probabilities, [batch's rows, length], with 0
 * at other context ranks' positions. Only the first tensor rank of the last pipeline stage has any; the others get
 * NULL. */
const float *executor_download_logprobs(Pool *pool, const Executor *executor, const Batch *batch);
