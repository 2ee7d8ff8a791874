/* The JSON of the events "phase", "pass" and "end". */
#include "models/inference/events.h"

#include "core/number.h"
#include "models/inference/memory_budget.h"
#include "models/weights/streaming/streaming_store.h"

void phase_event_write(const InferencePlan *plan, const char *phase)
{
    event_log_write(plan->config.event_log, "phase", json_pack("{s:s}", "name", phase));
}

static ReadStats reads_so_far(const InferencePlan *plan, Weights *weights)
{
    return plan->offload ? streaming_store_stats(weights) : (ReadStats){0};
}

/* Adds what has been streamed from the disk since `before` to an event. */
static void reads_describe(const InferencePlan *plan, Weights *weights, ReadStats before, json_t *event)
{
    ReadStats now = reads_so_far(plan, weights);
    json_t *bytes_read = plan->offload ? json_integer(now.bytes_read - before.bytes_read) : json_null();
    json_object_set_new(event, "bytes_read", bytes_read);
    json_object_set_new(event, "stall_seconds", json_real(now.stall_seconds - before.stall_seconds));
}

ForwardEvent forward_event_begin(const InferencePlan *plan, Weights *weights)
{
    return (ForwardEvent){
        .plan = plan,
        .weights = weights,
        .reads_before = reads_so_far(plan, weights),
        .start_time = clock_seconds(),
    };
}

void forward_event_end(ForwardEvent event, const BatchCounts *counts)
{
    const EngineConfig *config = &event.plan->config;
    backend_synchronize(config->backend, STREAM_COMPUTE);
    double seconds = clock_seconds() - event.start_time;
    json_t *details =
        json_pack("{s:i,s:i,s:f}", "tokens", counts->tokens, "sequences", counts->sequences, "seconds", seconds);
    reads_describe(event.plan, event.weights, event.reads_before, details);
    event_log_write(config->event_log, "pass", details);
}

typedef struct {
    InferencePlan plan;
    Weights *weights;
} InferenceRun;

static void run_events_end(void *object)
{
    const InferenceRun *run = object;
    const EngineConfig *config = &run->plan.config;
    int64_t budget = config->memory_budget;
    int64_t peak = inference_memory_peak(config->backend);

    json_t *details = json_pack("{s:I}", "peak_bytes", (json_int_t)peak);
    json_object_set_new(details, "budget", budget ? json_integer(budget) : json_null());
    json_object_set_new(details, "budget_held", budget ? json_boolean(peak <= budget) : json_null());
    reads_describe(&run->plan, run->weights, (ReadStats){0}, details);
    event_log_write(config->event_log, "end", details);

    /* Usually only rank 0 logs, but any rank may be the one. */
    Log log = *config->log;
    log.enabled = true;
    if (budget && peak > budget)
        log_notice(&log, "rank %d used %s, which is more than its budget of %s", config->world->rank,
                   number_format_size(peak).text, number_format_size(budget).text);
}

void run_events_begin(Pool *pool, const InferencePlan *plan, Weights *weights)
{
    phase_event_write(plan, "run");
    InferenceRun *run = POOL_NEW(pool, InferenceRun, 1);
    *run = (InferenceRun){*plan, weights};
    pool_defer(pool, run_events_end, run);
}
