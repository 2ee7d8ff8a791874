/* Continues many sequences at once. Rank 0 decides each pass, tells the other ranks and samples. In exact numerics a
 * request's tokens depend on nothing but the request. */
#pragma once

#include "models/inference/engine/scheduler.h"
#include "models/inference/plan.h"

typedef struct Engine Engine;

/* Collective, with what limits_choose gave. Takes the memory and loads the weights. Rank 0 must be on the last stage of
 * the pipeline. Free the pool on every rank at once. */
MUST_CHECK bool engine_open(Pool *pool, RunnerPlan plan, EngineConfig limits, Engine **engine, Error *error);

/* With nothing left to choose. */
EngineConfig engine_limits(const Engine *engine);

/* Collective. Works, or sleeps, until it has been told to stop and every request has ended. */
void engine_run(Engine *engine);

/* The rest are for rank 0, from any thread, and from the callbacks too. Nothing may be submitted after the stop. */
void engine_submit(Engine *engine, EngineRequest *request);
void engine_shutdown(Engine *engine);
EngineStats engine_stats(Engine *engine);

/* The request ends within a few passes, and its `on_end` is called as ever. It does no harm if that has already
 * happened, so long as the request's memory still stands. */
void engine_abort(Engine *engine, EngineRequest *request);
