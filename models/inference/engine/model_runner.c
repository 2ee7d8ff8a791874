#include "models/inference/engine/model_runner.h"

#include "core/config/json.h"
#include "core/number.h"
#include "core/system/host.h"
#include "models/inference/model_loader.h"

static int64_t tallest_matrix(const Placement *place)
{
    int64_t rows = 0;
    for (Parameter parameter = {0}; parameter.index < place->model->parameter_count; parameter.index++) {
        const ParameterSpec *spec = placement_spec(place, parameter);
        rows = max_i64(rows, spec->experts ? parameter_expert_rows(spec)
                                           : placement_local_shape(place, parameter, DTYPE_F32).rows);
    }
    return rows;
}

/* Takes all that lasts from `block`, but for the weights. */
static ModelRunner runner_lay_out(Pool *pool, RunnerPlan plan, Arena *block)
{
    const Placement *place = plan.site.place;
    Pass pass = {.placement = place, .backend = plan.site.backend, .mode = plan.purpose, .loss_scale = 1.0f};
    pass.kv_cache = kv_cache_alloc(pool, place, plan.pages, block);
    pass.rope_table = rope_table_create(pass.backend, block, place->model->rope, plan.room.max_model_len);
    pass.row_scales = arena_alloc_tensor(block, tensor_shape(DTYPE_F32, tallest_matrix(place) + PANEL_ROWS, 1));
    /* A sum, and its fault. */
    Tensor loss = arena_alloc_tensor(block, tensor_shape(DTYPE_I64, 1, 2));
    pass.loss = (GradientAccumulator){loss, 0x1p19f, tensor_slice_columns(loss, (Range){1, 1}).data};
    return (ModelRunner){.pass = pass,
                         .micro_batch = micro_batch_create(pool, place, arena_create_dry_run(), false),
                         .work = arena_create_dry_run(),
                         .plan = plan};
}

/* To the ops, all the rows of an order are one sequence. */
static void exhibits_upload(InputUploader upload, const ScheduledBatch *order, Inputs *inputs)
{
    const BatchCounts *counts = order->counts;
    const EncoderBatch *exhibits = &order->encoder;
    Backend *backend = upload.backend;
    inputs->encoder = inputs_upload_tokens(upload, exhibits->content, exhibits->positions,
                                           order->limits.encoder.feature_size, counts->encoder_rows, (Range){0, 1});
    inputs->encoder.attention = inputs_upload_segments(backend, upload.arena, exhibits->segments,
                                                       counts->encoder_inputs, counts->max_encoder_input_rows);
    if (order->limits.encoder.mode == ENCODER_SPLICED) {
        inputs->spliced_rows =
            inputs_upload_indices(backend, upload.arena, exhibits->spliced_rows, counts->placeholders, 1);
        inputs->placeholder_rows =
            inputs_upload_indices(backend, upload.arena, exhibits->placeholder_rows, counts->placeholders, 1);
        return;
    }
    inputs->encoder.slot_mapping =
        inputs_upload_indices(backend, upload.arena, exhibits->slot_mapping, counts->encoder_rows, 1);
    inputs->cross_attention = inputs_upload_segments(backend, upload.arena, order->cross_segments, counts->sequences,
                                                     counts->max_encoder_input_rows);
    inputs->cross_attention.block_table = inputs->tokens.attention.block_table;
    inputs->cross_attention.kv_block_size = KV_BLOCK_SIZE;
}

static Inputs order_upload(InputUploader upload, const ScheduledBatch *order, const int32_t *targets, ProofHook *hook)
{
    const BatchCounts *counts = order->counts;
    Backend *backend = upload.backend;
    Arena *arena = upload.arena;
    TokenInputs tokens =
        inputs_upload_tokens(upload, order->input_ids, order->positions, 0, counts->tokens, (Range){0, 1});
    tokens.slot_mapping = inputs_upload_indices(backend, arena, order->slot_mapping, counts->tokens, 1);
    tokens.attention = inputs_upload_segments(backend, arena, order->segments, counts->sequences, counts->max_seq_len);
    tokens.attention.block_table = inputs_upload_indices(backend, arena, order->block_table, counts->kv_blocks, 1);
    tokens.attention.kv_block_size = KV_BLOCK_SIZE;
    Inputs inputs = {{0, counts->sequences}, tokens};
    inputs.logit_indices = inputs_upload_indices(backend, arena, order->logit_indices, counts->logits, 1);
    if (targets)
        inputs.targets = inputs_upload_indices(backend, arena, targets, counts->tokens, 1);
    if (order->limits.encoder.mode)
        exhibits_upload(upload, order, &inputs);
    if (counts->helms.steers) {
        *hook = proof_hook_upload(backend, arena, &order->helms, counts->helms, order->limits.steered_blocks);
        inputs.hook = &hook->hook;
        inputs.hidden_state_indices =
            inputs_upload_indices(backend, arena, order->hidden_state_indices, counts->hidden_states, 1);
    }
    return inputs;
}

static Tensor order_run(ModelRunner *runner, const ScheduledBatch *order, const int32_t *targets)
{
    Pass *pass = &runner->pass;
    MicroBatch *flight = &runner->micro_batch;
    const Mesh *mesh = &pass->placement->mesh;
    micro_batch_reset(flight, pass->placement->virtual_stages[0]);
    flight->inputs = order_upload((InputUploader){.backend = pass->backend,
                                                  .arena = &flight->arena,
                                                  .context = mesh->context,
                                                  .activation_dtype = pass->placement->numerics.activation},
                                  order, targets, &runner->proof_hook);
    const HiddenStates *in = micro_batch_alloc_input(pass, flight);
    Exchange *exchange = exchange_begin(mesh->transport, pass->backend, CHANNEL_PIPELINE);
    pp_receive(exchange, mesh, FORWARD, in);
    exchange_run(exchange);

    const HiddenStates *out = micro_batch_forward(pass, flight, &runner->work, NO_UNIT);
    if (!micro_batch_has_next_stage(pass, flight))
        return out->tensors[0];
    exchange = exchange_begin(mesh->transport, pass->backend, CHANNEL_PIPELINE);
    pp_send(exchange, mesh, FORWARD, out);
    exchange_run(exchange);
    return (Tensor){0};
}

static ReadStats reads_total(const ModelRunner *runner)
{
    return runner->plan.division && runner->pass.weights ? streaming_store_stats(runner->pass.weights) : (ReadStats){0};
}

/* `details`, with what has been read since `before`. */
static json_t *reads_describe(const ModelRunner *runner, ReadStats before, json_t *details)
{
    ReadStats now = reads_total(runner);
    bool counted = runner->plan.division != NULL;
    json_object_set_new(details, "bytes_read",
                        counted ? json_integer(now.bytes_read - before.bytes_read) : json_null());
    json_object_set_new(details, "stall_seconds", json_real(now.stall_seconds - before.stall_seconds));
    return details;
}

Tensor model_runner_execute(ModelRunner *runner, const ScheduledBatch *order, const int32_t *targets)
{
    EventLog *event_log = runner->plan.site.event_log;
    if (!event_log)
        return order_run(runner, order, targets);
    ReadStats before = reads_total(runner);
    double began = clock_seconds();
    Tensor logits = order_run(runner, order, targets);
    backend_synchronize(runner->pass.backend, STREAM_COMPUTE);
    event_log_write(event_log, "pass",
                    reads_describe(runner, before,
                                   json_pack("{s:i,s:i,s:f}", "tokens", order->counts->tokens, "sequences",
                                             order->counts->sequences, "seconds", clock_seconds() - began)));
    return logits;
}

Tensor model_runner_hidden_states(const ModelRunner *runner)
{
    const HiddenStates *out = &runner->micro_batch.hidden_states[runner->micro_batch.units.count];
    return out->count > 1 ? out->tensors[1] : (Tensor){0};
}

typedef struct {
    int64_t lasting, flight, work;
} Sizes;

/* The largest pass has all that its order has room for. */
static Sizes runner_trace(RunnerPlan plan, WeightAccess *uses)
{
    Pool pool = {0};
    Backend tracing = backend_tracing(plan.site.backend);
    Arena block = arena_create_dry_run();
    plan.site.backend = &tracing;
    ModelRunner trace = runner_lay_out(&pool, plan, &block);
    trace.pass.accesses = uses;
    BatchCounts counts = batch_limits_max_counts(plan.room);
    order_run(&trace, &(ScheduledBatch){plan.room, &counts}, plan.purpose == PASS_EVALUATE ? &(int32_t){0} : NULL);
    pool_free(&pool);
    return (Sizes){block.peak, trace.micro_batch.arena.peak, trace.work.peak};
}

int64_t model_runner_measure(RunnerPlan plan, WeightAccess *uses)
{
    plan.pages = 0;
    Sizes sizes = runner_trace(plan, uses);
    return sizes.lasting + sizes.flight + sizes.work;
}

int64_t inference_memory_peak(const Backend *backend)
{
    return backend_is_gpu(backend) ? backend->memory_peak : host_memory_peak();
}

static void runner_conclude(void *object)
{
    const ModelRunner *runner = object;
    Site site = runner->plan.site;
    int64_t peak = inference_memory_peak(site.backend);
    bool held = peak <= site.budget;
    event_log_write(site.event_log, "end",
                    reads_describe(runner, (ReadStats){0},
                                   json_pack("{s:I,s:o,s:o}", "peak_bytes", (json_int_t)peak, "budget",
                                             site.budget ? json_integer(site.budget) : json_null(), "budget_held",
                                             site.budget ? json_boolean(held) : json_null())));
    Log log = *site.log;
    log.enabled = true;
    if (site.budget && !held)
        log_notice(&log, "rank %d used %s, which is more than its budget of %s", site.world->rank,
                   number_format_size(peak).text, number_format_size(site.budget).text);
}

static void phase_note(Site site, const char *name)
{
    event_log_write(site.event_log, "phase", json_pack("{s:s}", "name", name));
}

bool model_runner_open(Pool *pool, RunnerPlan plan, ModelRunner *runner, Error *error)
{
    Site site = plan.site;
    StreamingConfig streaming = {.placement = site.place,
                                 .backend = site.backend,
                                 .plan = plan.division,
                                 .log = site.log,
                                 .event_log = site.event_log};
    Sizes sizes = runner_trace(plan, NULL);
    Arena weights = arena_create_dry_run();
    Arena block;
    Pool scratch = {0};
    model_loader_alloc(&scratch, streaming, site.source, &weights);
    pool_free(&scratch);

    phase_note(site, "verify");
    if (!source_verify(pool, site.log, site.world, site.source, error))
        return false;
    phase_note(site, "load");
    int64_t bytes = weights.peak + sizes.lasting + sizes.flight + sizes.work;
    if (!world_all_ok(site.world, backend_reserve(pool, site.backend, bytes, &block, error), error))
        return false;
    *runner = runner_lay_out(pool, plan, &block);
    runner->pass.weights = model_loader_alloc(pool, streaming, site.source, &block);
    runner->micro_batch.arena = arena_alloc_subarena(&block, sizes.flight);
    runner->work = arena_alloc_subarena(&block, sizes.work);
    if (!model_loader_read(pool, site.world, streaming, site.source, runner->pass.weights, error))
        return false;
    phase_note(site, "run");
    pool_defer(pool, runner_conclude, runner);
    return true;
}
