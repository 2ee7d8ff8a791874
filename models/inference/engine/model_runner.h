/* Carries out orders on this rank's units, with a paged cache of keys and values. It is the training forward pass, so a
 * token gets the same logits here as it does there. */
#pragma once

#include "core/io/event_log.h"
#include "models/inference/engine/scheduled_batch.h"
#include "models/inference/proofs/hook.h"
#include "models/nn/micro_batch.h"
#include "models/weights/sources/source.h"
#include "models/weights/streaming/offload_plan.h"

/* Where a model is to run. */
typedef struct {
    const World *world;
    const Placement *place;
    Backend *backend;
    ModelSource *source; /* with its weights matched */
    Log *log;
    EventLog *event_log; /* or NULL */
    int64_t budget;      /* the most memory that a rank may use; 0 for all there is */
    int64_t reserve;     /* of that, what the caller will still take from the host */
} Site;

typedef struct {
    Site site;
    BatchLimits room;
    PassMode purpose; /* to predict, or to evaluate */
    int64_t pages;
    const OffloadPlan *division; /* of weights that can stream */
} RunnerPlan;

typedef struct {
    Pass pass;
    MicroBatch micro_batch;
    Arena work;
    RunnerPlan plan;
    ProofHook proof_hook;
} ModelRunner;

/* The device's memory for passes, without the weights and the cache. If `uses` is set, it collects each parameter's. */
int64_t model_runner_measure(RunnerPlan plan, WeightAccess *uses);

/* Collective. Verifies the source, takes the memory and loads the weights. Free the pool on every rank at once. */
MUST_CHECK bool model_runner_open(Pool *pool, RunnerPlan plan, ModelRunner *runner, Error *error);

/* Collective over one copy of the model. The last stage gets the wanted logits, or adds the loss of `targets`, one for
 * each row, to the pass's. The order must stay untouched until the compute stream has finished. */
Tensor model_runner_execute(ModelRunner *runner, const ScheduledBatch *order, const int32_t *targets);

/* On the last stage, the states that the last pass's helms wanted, in the type of activations. */
Tensor model_runner_hidden_states(const ModelRunner *runner);

/* The most that this rank has used of the memory that a budget bounds. */
int64_t inference_memory_peak(const Backend *backend);
