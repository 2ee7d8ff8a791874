/* Where parameter gradients are summed, and how each shard's sum reaches the data rank that updates it. A unit's
 * gradients travel while the backward pass goes on through the next. */
#pragma once

#include "models/nn/placement.h"

typedef struct {
    const Placement *placement;
    Backend *backend;
    GradientAccumulator *accumulators; /* for each parameter */
    Tensor *shards;                    /* for each parameter; complete after gradients_finish */

    /* For each parameter, whether the sums still hold what an earlier step or unit left. They are not cleared ahead,
     * since a product that writes them first can do without. */
    bool *stale_accumulators, *stale_shards;

    /* If sharded, a unit sums into one of two buffers, which is passed on after every micro-batch. Otherwise whole
     * gradients stay in memory and are passed on once a step. */
    bool fsdp;
    Arena buffers[2];
    int current_buffer;

    Arena receive_buffer;
    ExchangeHandle bucket_handle;
    struct BucketEntry *bucket; /* under way */
    int bucket_size;
    int *tied_ranks;
} Gradients;

/* `faults` has an element for each parameter. */
Gradients gradients_create(Pool *pool, const Placement *place, Backend *backend, bool sharded, Tensor faults,
                           Arena *arena, Arena *buffers);

/* The largest chain that cannot overflow a sum of `chains` of them. */
float gradient_overflow_limit(int64_t chains);

/* `blocks` bounds those in the step's batch, over all ranks. */
void gradients_begin_step(Gradients *gradients, int64_t blocks);

/* Around every unit's backward pass, for empty micro-batches too. */
void gradients_begin_unit(Gradients *gradients, int unit);
void gradients_end_unit(Gradients *gradients, int unit, bool last_micro_batch);

/* Waits for the last unit, and sums the parameters that several pipeline stages or tensor ranks share. */
void gradients_finish(Gradients *gradients);
