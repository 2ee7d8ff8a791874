/* Carries out orders on this rank's units, with a paged cache of keys and values. It is the training forward pass, so a
 * token gets the same logits here as it does there. */
#pragma once

#include "models/inference/order.h"
#include "models/nn/flight.h"
#include "models/weights/source.h"

typedef struct {
    const World *world;
    const Placement *place;
    Backend *backend;
    ModelSource *source;
    OrderRoom room;
    Purpose purpose; /* to predict, or to evaluate */
} RunnerPlan;

typedef struct {
    int64_t fixed, page; /* whatever the cache's size, and for each of its pages */
} RunnerBytes;

typedef struct {
    Pass pass;
    Flight flight;
    Arena work;
} Runner;

/* Collective. Opens the source's weights, since their types decide the memory. */
MUST_CHECK bool runner_measure(Pool *pool, Log *log, RunnerPlan plan, RunnerBytes *bytes, Error *error);

/* Collective, after measuring. Takes the memory and loads the weights. Free the pool on every rank at once. */
MUST_CHECK bool runner_open(Pool *pool, Log *log, RunnerPlan plan, int64_t pages, Runner *runner, Error *error);

/* Collective over one copy of the model. The last stage gets the wanted logits, or adds the loss of `targets`, one for
 * each row, to the pass's. The order must stay untouched until the compute stream has finished. */
Tensor runner_pass(Runner *runner, const Order *order, const int32_t *targets);
