#include "models/inference/runner.h"

#include "models/inference/residence.h"

/* Takes all that lasts from `block`. */
static Runner runner_lay_out(Pool *pool, RunnerPlan plan, int64_t pages, Arena *block)
{
    Pass pass = {.place = plan.place, .backend = plan.backend, .purpose = plan.purpose, .loss_scale = 1.0f};
    pass.weights = residence_take_weights(pool, plan.place, plan.backend, plan.source, block);
    pass.cache = residence_take_cache(pool, plan.place, pages, block);
    pass.rotary_table = rotary_table(plan.backend, block, plan.place->model->rotary, plan.room.context);
    /* A sum, and its fault. */
    Tensor loss = arena_tensor(block, tensor_shape(DTYPE_I64, 1, 2));
    pass.loss = (GradientSink){loss, 0x1p19f, tensor_columns(loss, (Range){1, 1}).data};
    return (Runner){pass, flight_create(pool, plan.place, arena_measuring(), false), arena_measuring()};
}

static Inputs order_upload(Backend *backend, Arena *arena, const Order *order, const int32_t *targets)
{
    const OrderCounts *counts = order->counts;
    Inputs inputs = {.sequences = {0, counts->sequences}, .length = counts->rows};
    inputs.ids = inputs_upload_indices(backend, arena, order->ids, counts->rows, 1);
    inputs.positions = inputs.key_positions = inputs_upload_indices(backend, arena, order->positions, counts->rows, 1);
    inputs.cache_rows = inputs_upload_indices(backend, arena, order->cache_rows, counts->rows, 1);
    inputs.logit_rows = inputs_upload_indices(backend, arena, order->logit_rows, counts->logit_rows, 1);
    if (targets)
        inputs.targets = inputs_upload_indices(backend, arena, targets, counts->rows, 1);
    inputs.keys = inputs_upload_segments(backend, arena, order->segments, counts->sequences, counts->most_keys);
    inputs.keys.pages = inputs_upload_indices(backend, arena, order->pages, counts->pages, 1);
    inputs.keys.page_rows = PAGE_ROWS;
    return inputs;
}

Tensor runner_pass(Runner *runner, const Order *order, const int32_t *targets)
{
    Pass *pass = &runner->pass;
    Flight *flight = &runner->flight;
    const Mesh *mesh = &pass->place->mesh;
    flight_reset(flight, pass->place->stages[0]);
    flight->inputs = order_upload(pass->backend, &flight->arena, order, targets);
    const Boundary *in = flight_expect(pass, flight);
    Exchange *exchange = exchange_begin(mesh->transport, pass->backend, CHANNEL_PIPELINE);
    pipeline_receive(exchange, mesh, FORWARD, in);
    exchange_run(exchange);

    const Boundary *out = flight_forward(pass, flight, &runner->work, NO_UNIT);
    if (!flight_goes_on(pass, flight))
        return out->tensors[0];
    exchange = exchange_begin(mesh->transport, pass->backend, CHANNEL_PIPELINE);
    pipeline_send(exchange, mesh, FORWARD, out);
    exchange_run(exchange);
    return (Tensor){0};
}

typedef struct {
    int64_t lasting, flight, work;
} Sizes;

/* The largest pass has all that its order has room for. */
static Sizes runner_trace(RunnerPlan plan, int64_t pages)
{
    Pool pool = {0};
    Backend tracing = backend_tracing(plan.backend);
    Arena block = arena_measuring();
    OrderRoom room = plan.room;
    plan.backend = &tracing;
    Runner trace = runner_lay_out(&pool, plan, pages, &block);
    OrderCounts counts = {(int32_t)room.rows, (int32_t)room.sequences, (int32_t)room.logit_rows,
                          (int32_t)(room.sequences * divide_up(room.context, PAGE_ROWS)), (int32_t)room.context};
    runner_pass(&trace, &(Order){room, &counts}, plan.purpose == PURPOSE_EVALUATE ? &(int32_t){0} : NULL);
    pool_free(&pool);
    return (Sizes){block.peak, trace.flight.arena.peak, trace.work.peak};
}

bool runner_measure(Pool *pool, Log *log, RunnerPlan plan, RunnerBytes *bytes, Error *error)
{
    if (!world_agree(plan.world, source_open_weights(pool, log, plan.place->model, plan.source, error), error))
        return false;
    Arena page = arena_measuring();
    residence_take_cache(pool, plan.place, 1, &page);
    Sizes sizes = runner_trace(plan, 0);
    *bytes = (RunnerBytes){sizes.lasting + sizes.flight + sizes.work, page.peak};
    return true;
}

bool runner_open(Pool *pool, Log *log, RunnerPlan plan, int64_t pages, Runner *runner, Error *error)
{
    Sizes sizes = runner_trace(plan, pages);
    Arena block;
    if (!world_agree(plan.world,
                     backend_reserve(pool, plan.backend, sizes.lasting + sizes.flight + sizes.work, &block, error),
                     error))
        return false;
    *runner = runner_lay_out(pool, plan, pages, &block);
    runner->flight.arena = arena_split(&block, sizes.flight);
    runner->work = arena_split(&block, sizes.work);
    return residence_load(pool, log, plan.world, plan.place, plan.backend, plan.source, runner->pass.weights, error);
}
