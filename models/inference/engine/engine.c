/* The engine's step, on the driver and on the workers, and the serving loop around it. */
#include "models/inference/engine/engine.h"

#include "models/inference/engine/model_runner.h"
#include "models/inference/engine/output_processor.h"
#include "models/inference/engine/request_queue.h"

typedef struct {
    SchedulerOutput scheduled;
    ExchangeHandle sending; /* to the workers */
} BatchInFlight;

struct Engine {
    const World *world;
    const Mesh *mesh;
    int driver_rank;
    ModelRunner runner;
    EngineState state; /* as the last step left it */

    /* A worker receives into this. */
    ScheduledBatch received;

    /* The rest is the driver's. */
    RequestQueue queue;
    Scheduler scheduler;
    OutputProcessor *output_processor;
    BatchInFlight *in_flight; /* a ring, with an entry for each pipeline stage */
    int64_t batches_scheduled, batches_completed;
    double last_send_time;
};

static int driver_rank_find(const World *world, const Mesh *mesh)
{
    bool has_logits = axis_is_last(mesh->pipeline) && mesh->data.index == 0;
    return (int)world_min(world, has_logits ? world->rank : world->size);
}

static bool driver_open(Pool *pool, const InferencePlan *plan, Engine *engine, Error *error)
{
    int stages = engine->mesh->pipeline.size;
    engine->scheduler = scheduler_create(pool, plan->batch_limits, plan->kv_blocks, stages);
    engine->scheduler.priority.interactive_share = plan->config.interactive_share;
    request_queue_init(&engine->queue, engine->scheduler.stats);
    engine->in_flight = POOL_NEW(pool, BatchInFlight, stages);
    for (int i = 0; i < stages; i++)
        engine->in_flight[i].scheduled = scheduler_output_create(pool, plan->batch_limits);
    engine->last_send_time = clock_seconds();
    return output_processor_open(pool, plan, &engine->output_processor, error);
}

bool engine_open(Pool *pool, const InferencePlan *plan, Weights *weights, Engine **opened, Error *error)
{
    const World *world = plan->config.world;
    const Mesh *mesh = &plan->config.placement->mesh;
    ASSERT(plan->config.task == TASK_GENERATE);
    Engine *engine = POOL_NEW(pool, Engine, 1);
    *opened = engine;
    /* Only one replica works, and it would wait for the others' part of each all-gather. */
    if (weights->prefetch && mesh->data.size > 1)
        return FAIL_INPUT(error, "generation does not support fully sharded weights; use shard optimizer");
    if (!model_runner_open(pool, plan, weights, &engine->runner, error))
        return false;
    engine->world = world;
    engine->mesh = mesh;
    engine->driver_rank = driver_rank_find(world, mesh);

    bool ok = true;
    if (engine_is_driver(engine))
        ok = driver_open(pool, plan, engine, error);
    else
        engine->received = scheduled_batch_create(pool, plan->batch_limits);
    return world_all_ok(world, ok, error);
}

EngineConfig engine_config(const Engine *engine)
{
    return engine->runner.plan.config;
}

bool engine_is_driver(const Engine *engine)
{
    return engine->world->rank == engine->driver_rank;
}

/* Starts to send a batch from the driver to every worker. */
static ExchangeHandle batch_send(Engine *engine, const ScheduledBatch *batch)
{
    Exchange *exchange = exchange_begin(engine->world->transport, NULL, CHANNEL_HOST);
    for (int rank = 0; rank < engine->world->size; rank++) {
        if (rank == engine->driver_rank)
            continue;
        for (int i = 0; i < BATCH_BUFFERS; i++) {
            BatchBuffer buffer = scheduled_batch_buffer(batch, *batch->counts, i);
            if (buffer.bytes)
                exchange_send(exchange, rank, buffer.start, buffer.bytes);
        }
    }
    engine->last_send_time = clock_seconds();
    return exchange_start(exchange);
}

static void buffer_receive(const Engine *engine, BatchBuffer buffer)
{
    if (!buffer.bytes)
        return;
    Exchange *exchange = exchange_begin(engine->world->transport, NULL, CHANNEL_HOST);
    exchange_receive(exchange, engine->driver_rank, buffer.start, buffer.bytes);
    exchange_run(exchange);
}

/* The first buffer may have any size. It brings the counts, which give the sizes of the others. */
static void batch_receive(const Engine *engine, const ScheduledBatch *batch)
{
    buffer_receive(engine, scheduled_batch_buffer(batch, batch_limits_max_counts(batch->limits), 0));
    for (int i = 1; i < BATCH_BUFFERS; i++)
        buffer_receive(engine, scheduled_batch_buffer(batch, *batch->counts, i));
}

static EngineState worker_step(Engine *engine)
{
    const ScheduledBatch *batch = &engine->received;
    batch_receive(engine, batch);
    if (batch->counts->tokens && engine->mesh->data.index == 0)
        model_runner_execute(&engine->runner, batch, NULL);
    backend_synchronize(engine->runner.pass.backend, STREAM_COMPUTE);
    return (EngineState)batch->counts->engine_state;
}

/* Keeps a batch in flight for each pipeline stage. The earlier stages then work on the next batches while the driver,
 * on the last stage, completes the oldest. That avoids pipeline bubbles. */
static void driver_schedule(Engine *engine)
{
    int stages = engine->mesh->pipeline.size;
    while (engine->batches_scheduled - engine->batches_completed < stages) {
        BatchInFlight *next = &engine->in_flight[engine->batches_scheduled % stages];
        if (!scheduler_schedule(&engine->scheduler, &next->scheduled))
            return;
        next->scheduled.batch.counts->engine_state = ENGINE_HAS_WORK;
        next->sending = batch_send(engine, &next->scheduled.batch);
        engine->batches_scheduled++;
    }
}

static void driver_complete_oldest_batch(Engine *engine)
{
    BatchInFlight *oldest = &engine->in_flight[engine->batches_completed % engine->mesh->pipeline.size];
    double start_time = clock_seconds();
    Tensor logits = model_runner_execute(&engine->runner, &oldest->scheduled.batch, NULL);
    Tensor hidden_states = model_runner_hidden_states(&engine->runner);
    const SamplerOutput *outputs =
        output_processor_run(engine->output_processor, &oldest->scheduled, logits, hidden_states);
    scheduler_update_from_output(&engine->scheduler, &oldest->scheduled, outputs, clock_seconds() - start_time);
    exchange_wait(&oldest->sending);
    engine->batches_completed++;
}

/* With nothing to run, the driver sends an empty batch, which only carries the engine's state. */
static EngineState driver_send_empty_batch(Engine *engine)
{
    BatchInFlight *empty = &engine->in_flight[0];
    bool has_requests = scheduler_has_requests(&engine->scheduler);
    EngineState state = has_requests ? ENGINE_HAS_WORK : request_queue_state(&engine->queue);
    *empty->scheduled.batch.counts = (BatchCounts){.engine_state = (int32_t)state};
    empty->sending = batch_send(engine, &empty->scheduled.batch);
    exchange_wait(&empty->sending);
    return state;
}

/* Each call completes one batch or sends one empty one, and each step of a worker receives one. So the n-th step
 * returns the same on every rank, without a message of its own. */
static EngineState driver_step(Engine *engine)
{
    Scheduler *scheduler = &engine->scheduler;
    request_queue_drain(&engine->queue, scheduler);
    scheduler_free_finished(scheduler);
    driver_schedule(engine);
    request_queue_publish_stats(&engine->queue, scheduler->stats);
    if (engine->batches_completed == engine->batches_scheduled)
        return driver_send_empty_batch(engine);

    driver_complete_oldest_batch(engine);
    scheduler_free_finished(scheduler);
    request_queue_publish_stats(&engine->queue, scheduler->stats);
    return ENGINE_HAS_WORK;
}

bool engine_step(Engine *engine)
{
    engine->state = engine_is_driver(engine) ? driver_step(engine) : worker_step(engine);
    return engine->state == ENGINE_HAS_WORK;
}

/* An idle driver must still step now and then. Its empty batch is a heartbeat, without which the workers would take it
 * to have stalled. */
static double heartbeat_seconds(const Engine *engine)
{
    return engine->world->timeout > 0.0 ? engine->world->timeout / 4.0 : 1.0;
}

static void driver_wait_for_work(Engine *engine)
{
    double pause = priority_pause_seconds(&engine->scheduler.priority);
    double pause_end = clock_seconds() + pause;
    if (!scheduler_has_requests(&engine->scheduler))
        request_queue_wait(&engine->queue, engine->last_send_time + heartbeat_seconds(engine));
    if (pause > 0.0)
        request_queue_wait_for_interactive(&engine->queue, pause_end);
}

void engine_run(Engine *engine)
{
    while (engine->state != ENGINE_SHUT_DOWN) {
        if (engine_is_driver(engine))
            driver_wait_for_work(engine);
        engine_step(engine);
    }
}

void engine_reset_prefix_cache(Engine *engine)
{
    if (engine_is_driver(engine))
        block_pool_reset_prefix_cache(&engine->scheduler.block_pool);
}

void engine_submit(Engine *engine, EngineRequest *request)
{
    ASSERT(engine_is_driver(engine));
    request_queue_push(&engine->queue, request);
}

/* An engine that has a request does not sleep, so it needs no waking. */
void engine_abort(Engine *engine, EngineRequest *request)
{
    request->aborted = true;
}

void engine_shutdown(Engine *engine)
{
    request_queue_close(&engine->queue);
}

EngineStats engine_stats(Engine *engine)
{
    return request_queue_stats(&engine->queue);
}
