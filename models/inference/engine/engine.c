/* The engine's step, on the driver and on the workers, and the serving loop around it. */
#include "models/inference/engine/engine.h"

#include "models/inference/engine/load_balancer.h"
#include "models/inference/engine/model_runner.h"
#include "models/inference/engine/output_processor.h"
#include "models/inference/engine/request_queue.h"

typedef struct {
    SchedulerOutput *scheduled; /* [data-parallel ranks]; the driver's own is the first */
    ExchangeHandle sending;     /* to the workers */
} StepInFlight;

struct Engine {
    const World *world;
    const Mesh *mesh;
    int driver_rank;
    ModelRunner runner;
    OutputProcessor *output_processor; /* NULL on a rank that does not sample */
    EngineState state;                 /* as the last step left it */

    /* A worker receives into this. */
    ScheduledBatch received;

    /* The rest is the driver's. */
    RequestQueue queue;
    LoadBalancer balancer;
    StepInFlight *in_flight; /* a ring */
    int64_t steps_scheduled, steps_completed;
    double last_send_time;
};

/* One rank samples for each data-parallel rank. */
static bool rank_samples(const Mesh *mesh)
{
    return axis_is_last(mesh->pipeline) && mesh->tensor.index == 0;
}

static int driver_rank_find(const World *world, const Mesh *mesh)
{
    return (int)world_min(world, rank_samples(mesh) && mesh->data.index == 0 ? world->rank : world->size);
}

/* There is one for each pipeline stage. In an interleaved pipeline a rank cannot start a step until the one before has
 * come round to it for the last time, so smaller steps would gain nothing. */
static int max_steps_in_flight(const Mesh *mesh)
{
    return mesh->virtual_stages > 1 ? 1 : mesh->pipeline.size;
}

static StepInFlight *step_in_flight(const Engine *engine, int64_t step)
{
    return &engine->in_flight[step % max_steps_in_flight(engine->mesh)];
}

static void driver_open(Pool *pool, const InferencePlan *plan, Engine *engine)
{
    int stages = max_steps_in_flight(engine->mesh);
    SchedulerConfig config = {
        .limits = plan->batch_limits,
        .kv_blocks = plan->kv_blocks,
        .pipeline_stages = stages,
        .interactive_share = plan->config.interactive_share,
    };
    engine->balancer = load_balancer_create(pool, config, engine->mesh->data.size);
    request_queue_init(&engine->queue, load_balancer_stats(&engine->balancer));
    engine->in_flight = POOL_NEW(pool, StepInFlight, stages);
    for (int i = 0; i < stages; i++)
        engine->in_flight[i].scheduled = load_balancer_step_create(pool, &engine->balancer);
    engine->last_send_time = clock_seconds();
}

bool engine_open(Pool *pool, const InferencePlan *plan, Weights *weights, Engine **opened, Error *error)
{
    const World *world = plan->config.world;
    const Mesh *mesh = &plan->config.placement->mesh;
    ASSERT(plan->config.task == TASK_GENERATE);
    Engine *engine = POOL_NEW(pool, Engine, 1);
    *opened = engine;
    if (!model_runner_open(pool, plan, weights, &engine->runner, error))
        return false;
    engine->world = world;
    engine->mesh = mesh;
    engine->driver_rank = driver_rank_find(world, mesh);

    if (engine_is_driver(engine))
        driver_open(pool, plan, engine);
    else
        engine->received = scheduled_batch_create(pool, plan->batch_limits);
    bool ok = !rank_samples(mesh) || output_processor_open(pool, plan, &engine->output_processor, error);
    return world_all_ok(world, ok, error);
}

int64_t engine_max_running(const Engine *engine)
{
    return engine->mesh->data.size * engine->runner.plan.config.max_num_seqs;
}

int engine_driver_rank(const Engine *engine)
{
    return engine->driver_rank;
}

bool engine_is_driver(const Engine *engine)
{
    return engine->world->rank == engine->driver_rank;
}

/* Starts to send each worker the batch of its data-parallel rank, along with what the engine is doing. */
static void step_send(Engine *engine, StepInFlight *step, EngineState state, bool is_step)
{
    Axis data = engine->mesh->data;
    for (int i = 0; i < data.size; i++) {
        step->scheduled[i].batch.counts->engine_state = (int32_t)state;
        step->scheduled[i].batch.counts->is_step = is_step;
    }
    Exchange *exchange = exchange_begin(engine->world->transport, NULL, CHANNEL_HOST);
    for (int rank = 0; rank < engine->world->size; rank++) {
        if (rank == engine->driver_rank)
            continue;
        const ScheduledBatch *batch = &step->scheduled[rank / data.stride % data.size].batch;
        for (int i = 0; i < BATCH_BUFFERS; i++) {
            HostBuffer buffer = scheduled_batch_buffer(batch, *batch->counts, i);
            exchange_send(exchange, rank, buffer.start, buffer.bytes);
        }
    }
    engine->last_send_time = clock_seconds();
    step->sending = exchange_start(exchange);
}

/* The first buffer may have any size. It brings the counts, which give the sizes of the others. */
static void batch_receive(const Engine *engine, const ScheduledBatch *batch)
{
    Peer driver = {engine->world->transport, CHANNEL_HOST, engine->driver_rank};
    HostBuffer buffers[BATCH_BUFFERS] = {scheduled_batch_buffer(batch, batch_limits_max_counts(batch->limits), 0)};
    peer_transfer(driver, FROM_PEER, buffers, 1);
    for (int i = 1; i < BATCH_BUFFERS; i++)
        buffers[i] = scheduled_batch_buffer(batch, *batch->counts, i);
    peer_transfer(driver, FROM_PEER, buffers + 1, BATCH_BUFFERS - 1);
}

static EngineState worker_step(Engine *engine)
{
    const ScheduledBatch *batch = &engine->received;
    batch_receive(engine, batch);
    if (batch->counts->is_step) {
        Tensor logits = model_runner_execute(&engine->runner, batch, NULL);
        if (engine->output_processor)
            output_processor_run_for_driver(engine->output_processor, *batch->counts, logits,
                                            model_runner_hidden_states(&engine->runner));
    }
    backend_synchronize(engine->runner.pass.backend, STREAM_COMPUTE);
    return (EngineState)batch->counts->engine_state;
}

/* Keeps a step in flight for each pipeline stage. The earlier stages then work on the next steps while the driver, on
 * the last stage, completes the oldest. That avoids pipeline bubbles. */
static void driver_schedule(Engine *engine)
{
    while (engine->steps_scheduled - engine->steps_completed < max_steps_in_flight(engine->mesh)) {
        StepInFlight *next = step_in_flight(engine, engine->steps_scheduled);
        if (!load_balancer_schedule(&engine->balancer, next->scheduled))
            return;
        step_send(engine, next, ENGINE_HAS_WORK, true);
        engine->steps_scheduled++;
    }
}

static void driver_complete_oldest_step(Engine *engine)
{
    StepInFlight *oldest = step_in_flight(engine, engine->steps_completed);
    double start_time = clock_seconds();
    Tensor logits = model_runner_execute(&engine->runner, &oldest->scheduled[0].batch, NULL);
    Tensor hidden_states = model_runner_hidden_states(&engine->runner);
    const SamplerOutput *outputs =
        output_processor_run(engine->output_processor, oldest->scheduled, logits, hidden_states);
    load_balancer_update_from_output(&engine->balancer, oldest->scheduled, outputs, clock_seconds() - start_time);
    exchange_wait(&oldest->sending);
    engine->steps_completed++;
}

/* With nothing to run, the driver sends the empty batches that it has just failed to fill, for the engine's state. */
static EngineState driver_send_state(Engine *engine)
{
    StepInFlight *empty = step_in_flight(engine, engine->steps_scheduled);
    bool has_requests = load_balancer_has_requests(&engine->balancer);
    EngineState state = has_requests ? ENGINE_HAS_WORK : request_queue_state(&engine->queue);
    step_send(engine, empty, state, false);
    exchange_wait(&empty->sending);
    return state;
}

/* Each call completes one step or sends only the state, and each call on a worker receives one batch. So the n-th call
 * returns the same on every rank, without a message of its own. */
static EngineState driver_step(Engine *engine)
{
    LoadBalancer *balancer = &engine->balancer;
    load_balancer_add(balancer, request_queue_drain(&engine->queue));
    load_balancer_free_finished(balancer);
    driver_schedule(engine);
    request_queue_publish_stats(&engine->queue, load_balancer_stats(balancer));
    if (engine->steps_completed == engine->steps_scheduled)
        return driver_send_state(engine);

    driver_complete_oldest_step(engine);
    load_balancer_free_finished(balancer);
    request_queue_publish_stats(&engine->queue, load_balancer_stats(balancer));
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
    double pause = load_balancer_pause_seconds(&engine->balancer);
    double pause_end = clock_seconds() + pause;
    if (!load_balancer_has_requests(&engine->balancer))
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

void engine_set_logit_scale(Engine *engine, float scale)
{
    engine->runner.pass.logit_scale = scale;
}

void engine_reset_prefix_cache(Engine *engine)
{
    for (int i = 0; i < engine->balancer.ranks; i++)
        block_pool_reset_prefix_cache(&engine->balancer.schedulers[i].block_pool);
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
