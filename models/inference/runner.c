#include "models/inference/runner.h"

#include "core/host.h"
#include "core/json.h"
#include "core/number.h"
#include "models/inference/residence.h"

static int64_t tallest_matrix(const Placement *place)
{
    int64_t rows = 0;
    for (Parameter parameter = {0}; parameter.index < place->model->parameter_count; parameter.index++) {
        const ParameterSpec *spec = placement_spec(place, parameter);
        rows = max_i64(rows,
                       spec->experts ? parameter_expert_rows(spec) : placement_shape(place, parameter, DTYPE_F32).rows);
    }
    return rows;
}

/* Takes all that lasts from `block`, but for the weights. */
static Runner runner_lay_out(Pool *pool, RunnerPlan plan, Arena *block)
{
    const Placement *place = plan.site.place;
    Pass pass = {.place = place, .backend = plan.site.backend, .purpose = plan.purpose, .loss_scale = 1.0f};
    pass.cache = residence_take_cache(pool, place, plan.pages, block);
    pass.rotary_table = rotary_table(pass.backend, block, place->model->rotary, plan.room.context);
    pass.row_scales = arena_tensor(block, tensor_shape(DTYPE_F32, tallest_matrix(place) + PANEL_ROWS, 1));
    /* A sum, and its fault. */
    Tensor loss = arena_tensor(block, tensor_shape(DTYPE_I64, 1, 2));
    pass.loss = (GradientSink){loss, 0x1p19f, tensor_columns(loss, (Range){1, 1}).data};
    return (Runner){pass, flight_create(pool, place, arena_measuring(), false), arena_measuring(), plan};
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

static Steering steering_upload(Backend *backend, Arena *arena, const Order *order)
{
    const HelmTables *tables = &order->helms;
    HelmCounts counts = order->counts->helms;
    int64_t blocks = order->room.steered_blocks;
    Steering steering = {inputs_upload_indices(backend, arena, tables->steers, counts.steers, STEER_INDICES)};
    steering.mirrors = inputs_upload_indices(backend, arena, tables->mirrors, counts.mirrors, blocks * NOISE_INDICES);
    steering.routes = inputs_upload_indices(backend, arena, tables->routes, counts.routes, blocks);
    steering.state_rows = inputs_upload_indices(backend, arena, order->state_rows, order->counts->state_rows, 1);
    return steering;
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
    if (counts->helms.steers)
        inputs.steering = steering_upload(backend, arena, order);
    return inputs;
}

static Tensor order_run(Runner *runner, const Order *order, const int32_t *targets)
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

static ReadTotals reads_total(const Runner *runner)
{
    return runner->plan.division && runner->pass.weights ? streaming_totals(runner->pass.weights) : (ReadTotals){0};
}

/* `details`, with what has been read since `before`. */
static json_t *reads_describe(const Runner *runner, ReadTotals before, json_t *details)
{
    ReadTotals now = reads_total(runner);
    bool counted = runner->plan.division != NULL;
    json_object_set_new(details, "bytes_read",
                        counted ? json_integer(now.bytes_read - before.bytes_read) : json_null());
    json_object_set_new(details, "stall_seconds", json_real(now.stall_seconds - before.stall_seconds));
    return details;
}

Tensor runner_pass(Runner *runner, const Order *order, const int32_t *targets)
{
    Journal *journal = runner->plan.site.journal;
    if (!journal)
        return order_run(runner, order, targets);
    ReadTotals before = reads_total(runner);
    double began = clock_seconds();
    Tensor logits = order_run(runner, order, targets);
    backend_finish(runner->pass.backend, STREAM_COMPUTE);
    journal_note(journal, "pass",
                 reads_describe(runner, before,
                                json_pack("{s:i,s:i,s:f}", "tokens", order->counts->rows, "sequences",
                                          order->counts->sequences, "seconds", clock_seconds() - began)));
    return logits;
}

Tensor runner_states(const Runner *runner)
{
    const Boundary *out = &runner->flight.boundaries[runner->flight.units.count];
    return out->count > 1 ? out->tensors[1] : (Tensor){0};
}

typedef struct {
    int64_t lasting, flight, work;
} Sizes;

/* The largest pass has all that its order has room for. */
static Sizes runner_trace(RunnerPlan plan, Use *uses)
{
    Pool pool = {0};
    Backend tracing = backend_tracing(plan.site.backend);
    Arena block = arena_measuring();
    plan.site.backend = &tracing;
    Runner trace = runner_lay_out(&pool, plan, &block);
    trace.pass.uses = uses;
    OrderCounts counts = order_most_counts(plan.room);
    order_run(&trace, &(Order){plan.room, &counts}, plan.purpose == PURPOSE_EVALUATE ? &(int32_t){0} : NULL);
    pool_free(&pool);
    return (Sizes){block.peak, trace.flight.arena.peak, trace.work.peak};
}

int64_t runner_measure(RunnerPlan plan, Use *uses)
{
    plan.pages = 0;
    Sizes sizes = runner_trace(plan, uses);
    return sizes.lasting + sizes.flight + sizes.work;
}

int64_t runner_memory_peak(const Backend *backend)
{
    return backend_is_gpu(backend) ? backend->memory_peak : host_memory_peak();
}

static void runner_conclude(void *object)
{
    const Runner *runner = object;
    Site site = runner->plan.site;
    int64_t peak = runner_memory_peak(site.backend);
    bool held = peak <= site.budget;
    journal_note(site.journal, "end",
                 reads_describe(runner, (ReadTotals){0},
                                json_pack("{s:I,s:o,s:o}", "peak_bytes", (json_int_t)peak, "budget",
                                          site.budget ? json_integer(site.budget) : json_null(), "budget_held",
                                          site.budget ? json_boolean(held) : json_null())));
    Log log = *site.log;
    log.enabled = true;
    if (site.budget && !held)
        log_notice(&log, "rank %d used %s, which is more than its budget of %s", site.world->rank,
                   number_as_size(peak).text, number_as_size(site.budget).text);
}

static void phase_note(Site site, const char *name)
{
    journal_note(site.journal, "phase", json_pack("{s:s}", "name", name));
}

bool runner_open(Pool *pool, RunnerPlan plan, Runner *runner, Error *error)
{
    Site site = plan.site;
    Streaming streaming = {site.place, site.backend, plan.division, site.log, site.journal};
    Sizes sizes = runner_trace(plan, NULL);
    Arena weights = arena_measuring();
    Arena block;
    Pool scratch = {0};
    residence_take_weights(&scratch, streaming, site.source, &weights);
    pool_free(&scratch);

    phase_note(site, "verify");
    if (!source_verify(pool, site.log, site.world, site.source, error))
        return false;
    phase_note(site, "load");
    int64_t bytes = weights.peak + sizes.lasting + sizes.flight + sizes.work;
    if (!world_agree(site.world, backend_reserve(pool, site.backend, bytes, &block, error), error))
        return false;
    *runner = runner_lay_out(pool, plan, &block);
    runner->pass.weights = residence_take_weights(pool, streaming, site.source, &block);
    runner->flight.arena = arena_split(&block, sizes.flight);
    runner->work = arena_split(&block, sizes.work);
    if (!residence_load(pool, site.world, streaming, site.source, runner->pass.weights, error))
        return false;
    phase_note(site, "run");
    pool_defer(pool, runner_conclude, runner);
    return true;
}
