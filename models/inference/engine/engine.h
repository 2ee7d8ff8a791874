/* The inference engine generates for many requests at once, in the manner of vLLM's V1 engine.
 *
 * One rank, the driver, takes the requests and schedules them. The other ranks are workers, which receive each batch
 * and run their part of the model. A request goes through these files:
 *
 *   engine_submit -> request_queue.c -> load_balancer.c -> scheduler.c -> model_runner.c -> the model's forward pass
 *                                                              ^                                      |
 *                                             on_token <-------+-------- output_processor.c <---------+
 *
 * Each data-parallel rank has the KV cache and the batches of its own requests, and all take each step together. With
 * expert parallelism that is vLLM's data-parallel attention, and without it they are replicas of the model.
 *
 * In exact numerics the engine is deterministic and batch-invariant: a request's tokens depend on nothing but the
 * request and the weights. */
#pragma once

#include "models/inference/engine/scheduler.h"
#include "models/inference/plan.h"

typedef struct Engine Engine;

/* Collective. Allocates the KV cache and the activations for TASK_GENERATE. Free the pool on every rank at once.
 *
 * The engine borrows `weights`, which must outlive it. They come from model_loader_load, or from a trainer with the
 * same placement. Weights that FSDP has sharded are all-gathered in every step. */
MUST_CHECK bool engine_open(Pool *pool, const InferencePlan *plan, Weights *weights, Engine **engine, Error *error);

/* Returns how many sequences can run at once, on all data-parallel ranks together. */
int64_t engine_max_running(const Engine *engine);

/* The driver is the lowest rank on the last pipeline stage, so that no logits cross between stages. Under
 * mesh_reverse_pipeline it is rank 0. */
int engine_driver_rank(const Engine *engine);
bool engine_is_driver(const Engine *engine);

/* Collective. Schedules a batch, runs it, samples and calls the requests' callbacks. It never sleeps for requests.
 * Returns the same on every rank: false if no request was left, and otherwise true. So this serves them all:
 *
 *     while (engine_step(engine))
 *         continue;
 *
 * Earlier pipeline stages run ahead of the driver. Until it has returned false, the ranks must therefore enter no other
 * collective, and the weights must not change. */
bool engine_step(Engine *engine);

/* Collective. The serving loop: it steps while there is work and sleeps while there is none. It returns once
 * engine_shutdown has been called and every request has finished. */
void engine_run(Engine *engine);

/* Sets Pass.logit_scale for the steps that follow. Call it on every rank, while the engine has no request. */
void engine_set_logit_scale(Engine *engine, float scale);

/* Forgets all cached prefixes, whose keys and values are stale once the weights have changed. Call it after engine_step
 * has returned false, on the same thread. On a worker it does nothing. */
void engine_reset_prefix_cache(Engine *engine);

/* The rest are for the driver. Any thread may call them, and so may the callbacks. */

/* Queues a request. None may be submitted after engine_shutdown. */
void engine_submit(Engine *engine, EngineRequest *request);

/* The request finishes within a few steps, and its `on_finish` is called as usual. It does no harm if that has already
 * happened, as long as the request's memory still stands. */
void engine_abort(Engine *engine, EngineRequest *request);

void engine_shutdown(Engine *engine);
EngineStats engine_stats(Engine *engine);
