/* Runs this rank's micro-batches of a batch through the pipeline schedule. All its memory is planned by tracing the
 * same code on shapes alone, and taken once. */
#pragma once

#include "models/nn/micro_batch.h"
#include "models/training/step/train_state.h"
#include "parallel/axes/pipeline_schedule.h"

/* The gradients that enter and leave a unit, and those on their way to the stage before. */
enum { GRAD_ARENA_OUTGOING = 2, GRAD_ARENA_COUNT };

typedef struct {
    BatchShape shape;
    int64_t micro_batch_size; /* the most sequences in one */
    bool activation_checkpointing;
    int64_t chunk_logits; /* as in a pass */
} ExecutorConfig;

typedef struct {
    int64_t slot_count;
    int64_t slot_bytes, scratch_bytes, grad_arena_bytes[GRAD_ARENA_COUNT], rope_table_bytes;
    int64_t device_bytes, host_bytes;
} ExecutorSize;

typedef struct {
    Pass pass;
    Gradients *gradients; /* NULL while tracing */
    int64_t micro_batch_count;
    PipelineSchedule train_schedule, eval_schedule;
    MicroBatch *slots;
    Tape *recompute_tape; /* the tape of a unit that is run again */
    Arena scratch;
    Arena grad_arenas[GRAD_ARENA_COUNT];
    HiddenStates incoming_grad;          /* the gradient for the next backward turn */
    ExchangeHandle outgoing_grad_handle; /* the exchange that sends the last one's */
    int32_t *host_inputs;                /* on the host, for the inputs of each lap of each of this rank's sequences */
} Executor;

/* The same on every rank, since ranks that share weights must keep step. */
int64_t executor_micro_batch_count(ExecutorConfig workload, const Mesh *mesh);

ExecutorSize executor_measure(const Placement *place, const Backend *backend, ExecutorConfig workload);

MUST_CHECK bool executor_open(Pool *pool, TrainState *state, ExecutorConfig workload, Executor *executor, Error *error);

/* Both add `loss_scale` times each counted target's loss to the state's totals. A batch may have fewer sequences than
 * planned, and must stay untouched until the compute stream has finished. */
void executor_forward_backward(Executor *executor, const Batch *batch, float loss_scale);
void executor_forward_only(Executor *executor, const Batch *batch, float loss_scale);
