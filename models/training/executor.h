/* Runs this rank's micro-batches of a batch through the pipeline schedule. All its memory is planned by tracing the
 * same code on shapes alone, and taken once. */
#pragma once

#include "models/nn/flight.h"
#include "models/training/state.h"
#include "parallel/schedule.h"

/* The gradients that enter and leave a unit, and those on their way to the stage before. */
enum { CARRY_RETURNED = 2, CARRIES };

typedef struct {
    BatchShape shape;
    int64_t micro_batch; /* the most sequences in one */
    bool recompute;
    int64_t chunk_logits; /* as in a pass */
} Workload;

typedef struct {
    int64_t flights;
    int64_t flight_bytes, work_bytes, carry_bytes[CARRIES], table_bytes;
    int64_t device_bytes, host_bytes;
} ExecutorSize;

typedef struct {
    Pass pass;
    Gradients *gradients; /* NULL while tracing */
    int64_t micro_batches;
    Schedule training, evaluation;
    Flight *flights;
    Tape *recomputed; /* the tape of a unit that is run again */
    Arena work;
    Arena carry[CARRIES];
    Boundary arriving; /* the gradient for the next backward turn */
    Ticket returning;  /* the exchange that sends the last one's */
    int32_t *room;     /* on the host, for the inputs of each lap of each of this rank's sequences */
} Executor;

/* The same on every rank, since ranks that share weights must keep step. */
int64_t workload_micro_batches(Workload workload, const Mesh *mesh);

ExecutorSize executor_measure(const Placement *place, const Backend *backend, Workload workload);

MUST_CHECK bool executor_open(Pool *pool, TrainState *state, Workload workload, Executor *executor, Error *error);

/* Both add `loss_scale` times each counted target's loss to the state's totals. A batch may have fewer sequences than
 * planned, and must stay untouched until the compute stream has finished. */
void executor_train(Executor *executor, const Batch *batch, float loss_scale);
void executor_evaluate(Executor *executor, const Batch *batch, float loss_scale);
