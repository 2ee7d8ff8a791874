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

/* To the ops, all the rows of an order are one sequence. */
static void exhibits_upload(Upload upload, const Order *order, Inputs *inputs)
{
    const OrderCounts *counts = order->counts;
    const OrderExhibits *exhibits = &order->exhibits;
    Backend *backend = upload.backend;
    inputs->exhibits = inputs_upload_strand(upload, exhibits->content, exhibits->positions,
                                            order->room.encoder.feature_width, counts->encoder_rows, (Range){0, 1});
    inputs->exhibits.keys =
        inputs_upload_segments(backend, upload.arena, exhibits->segments, counts->exhibits, counts->most_exhibit_rows);
    if (order->room.encoder.use == ENCODER_SPLICED) {
        inputs->spliced_rows = inputs_upload_indices(backend, upload.arena, exhibits->spliced_rows, counts->splices, 1);
        inputs->splice_places =
            inputs_upload_indices(backend, upload.arena, exhibits->splice_places, counts->splices, 1);
        return;
    }
    inputs->exhibits.cache_rows =
        inputs_upload_indices(backend, upload.arena, exhibits->cache_rows, counts->encoder_rows, 1);
    inputs->cross_keys = inputs_upload_segments(backend, upload.arena, order->cross_segments, counts->sequences,
                                                counts->most_exhibit_rows);
    inputs->cross_keys.pages = inputs->tokens.keys.pages;
    inputs->cross_keys.page_rows = PAGE_ROWS;
}

static Inputs order_upload(Upload upload, const Order *order, const int32_t *targets)
{
    const OrderCounts *counts = order->counts;
    Backend *backend = upload.backend;
    Arena *arena = upload.arena;
    Strand tokens = inputs_upload_strand(upload, order->ids, order->positions, 0, counts->rows, (Range){0, 1});
    tokens.cache_rows = inputs_upload_indices(backend, arena, order->cache_rows, counts->rows, 1);
    tokens.keys = inputs_upload_segments(backend, arena, order->segments, counts->sequences, counts->most_keys);
    tokens.keys.pages = inputs_upload_indices(backend, arena, order->pages, counts->pages, 1);
    tokens.keys.page_rows = PAGE_ROWS;
    Inputs inputs = {{0, counts->sequences}, tokens};
    inputs.logit_rows = inputs_upload_indices(backend, arena, order->logit_rows, counts->logit_rows, 1);
    if (targets)
        inputs.targets = inputs_upload_indices(backend, arena, targets, counts->rows, 1);
    if (order->room.encoder.use)
        exhibits_upload(upload, order, &inputs);
    return inputs;
}

Tensor runner_pass(Runner *runner, const Order *order, const int32_t *targets)
{
    Pass *pass = &runner->pass;
    Flight *flight = &runner->flight;
    const Mesh *mesh = &pass->place->mesh;
    flight_reset(flight, pass->place->stages[0]);
    flight->inputs = order_upload(
        (Upload){pass->backend, &flight->arena, mesh->context, pass->place->numerics.activation}, order, targets);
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
    OrderCounts counts = order_most_counts(room);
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
