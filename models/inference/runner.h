/* Carries out orders on this rank's units, with a paged cache of keys and values. It is the training forward pass, so a
 * token gets the same logits here as it does there. */
#pragma once

#include "core/journal.h"
#include "models/inference/order.h"
#include "models/nn/flight.h"
#include "models/weights/source.h"
#include "models/weights/streaming/division.h"

/* Where a model is to run. */
typedef struct {
    const World *world;
    const Placement *place;
    Backend *backend;
    ModelSource *source; /* with its weights matched */
    Log *log;
    Journal *journal; /* or NULL */
    int64_t budget;   /* the most memory that a rank may use; 0 for all there is */
    int64_t reserve;  /* of that, what the caller will still take from the host */
} Site;

typedef struct {
    Site site;
    OrderRoom room;
    Purpose purpose; /* to predict, or to evaluate */
    int64_t pages;
    const Division *division; /* of weights that can stream */
} RunnerPlan;

typedef struct {
    Pass pass;
    Flight flight;
    Arena work;
    RunnerPlan plan;
} Runner;

/* The device's memory for passes, without the weights and the cache. If `uses` is set, it collects each parameter's. */
int64_t runner_measure(RunnerPlan plan, Use *uses);

/* Collective. Verifies the source, takes the memory and loads the weights. Free the pool on every rank at once. */
MUST_CHECK bool runner_open(Pool *pool, RunnerPlan plan, Runner *runner, Error *error);

/* Collective over one copy of the model. The last stage gets the wanted logits, or adds the loss of `targets`, one for
 * each row, to the pass's. The order must stay untouched until the compute stream has finished. */
Tensor runner_pass(Runner *runner, const Order *order, const int32_t *targets);

/* On the last stage, the states that the last pass's helms wanted, in the type of activations. */
Tensor runner_states(const Runner *runner);

/* The most that this rank has used of the memory that a budget bounds. */
int64_t runner_memory_peak(const Backend *backend);
