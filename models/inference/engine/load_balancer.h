/* The load balancer spreads requests over the data-parallel ranks, each of which has its own KV cache and its own
 * scheduler. A step has one batch for each of them, and they run it together, since under expert parallelism each needs
 * the others' experts in every MoE layer.
 *
 * A new request goes to the rank that has its prefix cached, or else to the least loaded, and the samples of one prompt
 * go together. A request is bound to its rank only while it runs: if it finds no room there, or is preempted, it moves
 * to any rank that can start it.
 *
 * Like the schedulers, it knows no model and no device, and runs on one thread of the driver. */
#pragma once

#include "models/inference/engine/scheduler.h"

typedef struct {
    Scheduler *schedulers; /* [ranks] */
    int ranks;
    TimeShare time_share;
    int64_t arrivals, routes, steps;
    int64_t (*backlog)[PRIORITY_CLASS_COUNT]; /* [ranks]: while requests are added, the tokens yet to be computed */
} LoadBalancer;

LoadBalancer load_balancer_create(Pool *pool, SchedulerConfig config, int ranks);

/* Returns room for one step: a SchedulerOutput for each rank. */
SchedulerOutput *load_balancer_step_create(Pool *pool, const LoadBalancer *balancer);

/* Returns over how many ranks each is spread, of so many groups that arrive together. */
static inline int64_t load_balancer_group_parts(int64_t ranks, int64_t groups)
{
    return max_i64(1, ranks / groups);
}

/* Adds a list of requests, which `next` links. It may be NULL. */
void load_balancer_add(LoadBalancer *balancer, EngineRequest *requests);

bool load_balancer_has_requests(const LoadBalancer *balancer);

/* Fills each rank's batch of the next step. Some may stay empty. Returns false if all do, since nothing can run until a
 * step in flight completes or a request arrives. */
bool load_balancer_schedule(LoadBalancer *balancer, SchedulerOutput *step);

/* Hands a completed step's outputs to its requests. Steps must complete in the order in which they were scheduled.
 * `outputs` has those of one rank's batch after another, and `seconds` is how long the step took. */
void load_balancer_update_from_output(LoadBalancer *balancer, const SchedulerOutput *step, const SamplerOutput *outputs,
                                      double seconds);

/* Calls scheduler_free_finished for each rank. */
void load_balancer_free_finished(LoadBalancer *balancer);

/* Returns how long the engine should wait for another interactive request (time_share_pause_seconds). */
double load_balancer_pause_seconds(const LoadBalancer *balancer);

/* Returns the sums over the ranks. */
EngineStats load_balancer_stats(const LoadBalancer *balancer);
