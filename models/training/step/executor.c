/* The first half of this file runs a pipeline schedule, and the second plans and allocates the memory for that.
 * executor_forward_backward calls schedule_run, and each action of the schedule calls forward_step or backward_step. */
#include "models/training/step/executor.h"

#include "models/nn/ops/moe/token_dispatcher.h"
#include "parallel/axes/context_parallel.h"
#include "parallel/axes/data_parallel.h"

/* Empties and returns the arena for the gradient of a micro-batch's `hidden_states[index]`. */
static Arena *grad_arena_reset(Executor *executor, int64_t index)
{
    Arena *arena = &executor->grad_arenas[index == 0 ? GRAD_ARENA_OUTGOING : index % 2];
    arena->used = 0;
    return arena;
}

static int64_t host_inputs_per_virtual_stage(const Mesh *mesh, BatchShape shape)
{
    return dp_local_sequences(mesh, shape.batch_size).count * inputs_scratch_count(shape, mesh->context);
}

/* Puts a micro-batch's tokens in its slot. Returns where the previous pipeline stage's output is to be received. */
static HiddenStates forward_prepare(Executor *executor, const Batch *batch, ScheduleOp op)
{
    Pass *pass = &executor->pass;
    const Mesh *mesh = &pass->placement->mesh;
    MicroBatch *micro_batch = &executor->slots[op.slot];
    Range local = dp_local_sequences(mesh, batch->shape.batch_size);
    Range part = range_split(local.count, executor->micro_batch_count, op.micro_batch);
    InputUploader uploader = {
        .backend = pass->backend,
        .arena = &micro_batch->arena,
        .context = mesh->context,
        .activation_dtype = pass->placement->numerics.activation,
    };
    if (executor->host_inputs)
        uploader.scratch = executor->host_inputs +
                           op.virtual_stage * host_inputs_per_virtual_stage(mesh, batch->shape) +
                           part.first * inputs_scratch_count(batch->shape, mesh->context);
    micro_batch_reset(micro_batch, pass->placement->virtual_stages[op.virtual_stage]);
    if (micro_batch_runs(pass, part)) {
        micro_batch->inputs = inputs_upload(uploader, batch, (Range){local.first + part.first, part.count});
        int64_t length = micro_batch->inputs.targets.length;
        if (executor->logprobs.data)
            micro_batch->inputs.logprobs =
                tensor_slice_rows(executor->logprobs, (Range){part.first * length, part.count * length});
    }
    return *micro_batch_alloc_input(pass, micro_batch);
}

/* Returns the hidden states to send to the next pipeline stage, if any. */
static HiddenStates forward_step(Executor *executor, ScheduleOp op, int next_unit)
{
    MicroBatch *micro_batch = &executor->slots[op.slot];
    const HiddenStates *output = micro_batch_forward(&executor->pass, micro_batch, &executor->scratch, next_unit);
    return micro_batch_has_next_stage(&executor->pass, micro_batch) ? *output : (HiddenStates){0};
}

/* Returns where the gradient from the next pipeline stage is to be received, if one will come. */
static HiddenStates backward_prepare(Executor *executor, ScheduleOp op)
{
    const Pass *pass = &executor->pass;
    const MicroBatch *micro_batch = &executor->slots[op.slot];
    int64_t last = micro_batch->units.count;
    executor->incoming_grad = (HiddenStates){0};
    if (micro_batch_has_next_stage(pass, micro_batch) &&
        model_needs_input_gradient(pass->placement->model, range_end(micro_batch->units)))
        executor->incoming_grad =
            hidden_states_alloc(grad_arena_reset(executor, last), &micro_batch->hidden_states[last]);
    return executor->incoming_grad;
}

/* Takes the gradient of a unit's output, and returns that of its input. */
static HiddenStates backward_through_unit(Executor *executor, MicroBatch *micro_batch, int unit,
                                          const HiddenStates *d_output)
{
    Pass *pass = &executor->pass;
    int64_t index = unit - micro_batch->units.first;
    executor->scratch.used = 0;
    pass->arena = &executor->scratch;
    if (micro_batch->tapes) {
        pass->tape = &micro_batch->tapes[index];
    } else {
        pass->tape = executor->recompute_tape;
        micro_batch_recompute(pass, micro_batch, unit);
    }
    HiddenStates d_input = unit_backward(pass, unit, d_output);
    if (index == 0)
        exchange_wait(&executor->outgoing_grad_handle);
    return hidden_states_clone(pass->backend, grad_arena_reset(executor, index), &d_input);
}

/* Returns the gradient to send to the previous pipeline stage, if any. */
static HiddenStates backward_step(Executor *executor, ScheduleOp op, int next_unit)
{
    Pass *pass = &executor->pass;
    MicroBatch *micro_batch = &executor->slots[op.slot];
    bool is_last_micro_batch = op.micro_batch == executor->micro_batch_count - 1;
    Range units = model_trainable_units(pass->placement->model, micro_batch->units);
    pass->inputs = &micro_batch->inputs;
    exchange_wait(&micro_batch->transfer);

    HiddenStates gradient = executor->incoming_grad;
    for (int unit = (int)range_end(units) - 1; unit >= units.first; unit--) {
        weights_prefetch(pass, unit, unit > units.first ? unit - 1 : next_unit);
        if (executor->gradients)
            gradients_begin_unit(executor->gradients, unit);
        if (micro_batch_runs(pass, micro_batch->inputs.sequences))
            gradient = backward_through_unit(executor, micro_batch, unit, &gradient);
        if (executor->gradients)
            gradients_end_unit(executor->gradients, unit, is_last_micro_batch);
        weights_release(pass, unit);
    }
    return gradient;
}

/* `next_unit` runs after this action, and its weights are prefetched during it. */
static void action_run(Executor *executor, const Batch *batch, ScheduleAction action, int next_unit)
{
    ScheduleOp run = action.run;
    HiddenStates to_send = {0};
    if (run.present && run.direction == FORWARD)
        to_send = forward_step(executor, run, next_unit);
    else if (run.present)
        to_send = backward_step(executor, run, next_unit);

    ScheduleOp receive = action.receive;
    HiddenStates to_receive = {0};
    if (receive.present && receive.direction == FORWARD)
        to_receive = forward_prepare(executor, batch, receive);
    else if (receive.present)
        to_receive = backward_prepare(executor, receive);

    const Mesh *mesh = &executor->pass.placement->mesh;
    Exchange *exchange = exchange_begin(mesh->transport, executor->pass.backend, CHANNEL_PIPELINE);
    pp_send(exchange, mesh, run.direction, &to_send);
    pp_receive(exchange, mesh, receive.direction, &to_receive);
    ExchangeHandle handle = exchange_start(exchange);

    /* Whoever next uses the memory that the exchange touches waits for it. */
    if (to_send.count && run.direction == FORWARD)
        executor->slots[run.slot].transfer = handle;
    else if (to_send.count)
        executor->outgoing_grad_handle = handle;
    if (to_receive.count)
        executor->slots[receive.slot].transfer = handle;
}

/* Returns the first unit that the actions from `first_action` on will run, or NO_UNIT. */
static int first_unit_from(const Placement *placement, const PipelineSchedule *schedule, int64_t first_action)
{
    for (int64_t i = first_action; i < schedule->count; i++) {
        ScheduleOp op = schedule->actions[i].run;
        if (!op.present)
            continue;
        Range units = placement->virtual_stages[op.virtual_stage];
        if (op.direction == FORWARD)
            return (int)units.first;
        if (model_trainable_units(placement->model, units).count)
            return (int)range_end(units) - 1;
    }
    return NO_UNIT;
}

static void schedule_run(Executor *executor, const Batch *batch, const PipelineSchedule *schedule)
{
    for (int64_t i = 0; i < schedule->count; i++) {
        int next_unit = first_unit_from(executor->pass.placement, schedule, i + 1);
        action_run(executor, batch, schedule->actions[i], next_unit);
    }
    for (int64_t i = 0; i < schedule->slot_count; i++)
        exchange_wait(&executor->slots[i].transfer);
    exchange_wait(&executor->outgoing_grad_handle);
}

static int64_t batch_gradient_blocks(BatchShape shape)
{
    return shape.batch_size * ceil_div(max_i64(shape.sequence_length, shape.encoder_length), GRADIENT_BLOCK_ROWS);
}

static void schedules_build(Executor *executor, int64_t micro_batch_count)
{
    const Mesh *mesh = &executor->pass.placement->mesh;
    Pool *pool = &executor->schedule_pool;
    pool_free(pool);
    executor->micro_batch_count = micro_batch_count;
    executor->train_schedule = pp_schedule_training(pool, mesh, micro_batch_count);
    executor->eval_schedule =
        pp_schedule_evaluation(pool, mesh, micro_batch_count, executor->train_schedule.slot_count);
}

/* The first micro-batch of the first data rank is the largest. */
static int64_t largest_micro_batch(ExecutorConfig config, const Mesh *mesh)
{
    int64_t local_sequences = ceil_div(config.shape.batch_size, mesh->data.size);
    return ceil_div(local_sequences, executor_micro_batch_count(config, mesh));
}

/* Packing may leave far fewer rows than were planned. They then run as fewer micro-batches, and not as smaller ones. */
static void schedules_fit(Executor *executor, BatchShape shape)
{
    const Mesh *mesh = &executor->pass.placement->mesh;
    ExecutorConfig packed = {.shape = shape, .micro_batch_size = largest_micro_batch(executor->config, mesh)};
    int64_t count = executor_micro_batch_count(packed, mesh);
    if (count != executor->micro_batch_count)
        schedules_build(executor, count);
}

static void pass_begin(Executor *executor, PassMode mode, const Batch *batch, float loss_scale)
{
    Pass *pass = &executor->pass;
    if (batch->shape.is_weighted)
        schedules_fit(executor, batch->shape);
    pass->mode = mode;
    pass->loss_scale = loss_scale;
    pass->loss.limit = gradient_overflow_limit(batch_gradient_blocks(batch->shape));
}

void executor_forward_backward(Executor *executor, const Batch *batch, float loss_scale)
{
    pass_begin(executor, PASS_TRAIN, batch, loss_scale);
    gradients_begin_step(executor->gradients, batch_gradient_blocks(batch->shape));
    schedule_run(executor, batch, &executor->train_schedule);
}

void executor_forward_only(Executor *executor, const Batch *batch, float loss_scale)
{
    pass_begin(executor, PASS_EVALUATE, batch, loss_scale);
    schedule_run(executor, batch, &executor->eval_schedule);
}

const float *executor_download_logprobs(Pool *pool, const Executor *executor, const Batch *batch)
{
    const Mesh *mesh = &executor->pass.placement->mesh;
    Backend *backend = executor->pass.backend;
    bool has_logprobs = mesh->tensor.index == 0 && mesh->pipeline.index == mesh->pipeline.size - 1;
    int64_t length = batch->shape.sequence_length;
    int64_t local_length = cp_local_length(mesh->context, mesh->context.index, length);
    float *logprobs = has_logprobs ? POOL_NEW(pool, float, batch->rows.count *length) : NULL;
    for (int64_t row = 0; logprobs && row < batch->rows.count * local_length;) {
        Range positions = cp_positions_from(mesh->context, mesh->context.index, length, row % local_length);
        backend_download(backend, logprobs + row / local_length * length + positions.first,
                         tensor_slice_rows(executor->logprobs, (Range){row, positions.count}));
        row += positions.count;
    }
    backend_synchronize(backend, STREAM_COMPUTE);
    return logprobs;
}

int64_t executor_micro_batch_count(ExecutorConfig config, const Mesh *mesh)
{
    int64_t max_local_sequences = ceil_div(config.shape.batch_size, mesh->data.size);
    int64_t count = ceil_div(max_local_sequences, config.micro_batch_size);
    /* The interleaved schedule needs a multiple of the pipeline ranks. */
    return mesh->virtual_stages > 1 ? round_up(count, mesh->pipeline.size) : count;
}

/* The first context rank has the most positions. */
static DispatchLimits dispatch_limits(ExecutorConfig config, const Mesh *mesh)
{
    int64_t sequences = largest_micro_batch(config, mesh);
    int64_t length = cp_local_length(mesh->context, 0, config.shape.sequence_length);
    return (DispatchLimits){sequences * length, sequences * ceil_div(length, GRADIENT_BLOCK_ROWS)};
}

static Tensor logprobs_alloc(Arena *arena, const Mesh *mesh, BatchShape shape)
{
    if (!shape.is_weighted)
        return (Tensor){0};
    int64_t sequences = ceil_div(shape.batch_size, mesh->data.size);
    int64_t tokens = sequences * cp_local_length(mesh->context, 0, shape.sequence_length);
    return arena_alloc_tensor(arena, tensor_shape(DTYPE_F32, tokens, 1));
}

/* Returns an executor whose arenas only count. executor_open replaces them with real ones. */
static Executor executor_create(Pool *pool, const Placement *placement, Backend *backend, ExecutorConfig config,
                                int64_t slot_count)
{
    Executor executor = {
        .pass = {.placement = placement,
                 .backend = backend,
                 .max_chunk_logits = config.chunk_logits,
                 .skips_dropout = config.shape.is_weighted},
        .config = config,
        .micro_batch_count = executor_micro_batch_count(config, &placement->mesh),
        .slots = POOL_NEW(pool, MicroBatch, slot_count),
        .recompute_tape = POOL_NEW(pool, Tape, 1),
        .scratch = arena_create_dry_run(),
        .grad_arenas = {arena_create_dry_run(), arena_create_dry_run(), arena_create_dry_run()},
    };
    executor.pass.token_dispatcher =
        token_dispatcher_create(pool, placement, dispatch_limits(config, &placement->mesh));
    for (int64_t i = 0; i < slot_count; i++)
        executor.slots[i] =
            micro_batch_create(pool, placement, arena_create_dry_run(), config.activation_checkpointing);
    return executor;
}

/* Takes the first micro-batch, which is the largest, through every virtual stage, in training and in evaluation. */
static void executor_trace(Executor *tracer, BatchShape shape)
{
    const Mesh *mesh = &tracer->pass.placement->mesh;
    Batch batch = {.shape = shape};
    batch.shape.batch_size = max_i64(shape.batch_size, mesh->data.size);
    for (int stage = 0; stage < mesh->virtual_stages; stage++) {
        ScheduleOp forward = {.present = true, .direction = FORWARD, .virtual_stage = stage};
        ScheduleOp backward = {.present = true, .direction = BACKWARD, .virtual_stage = stage};
        ScheduleAction training[] = {{.receive = forward}, {.run = forward, .receive = backward}, {.run = backward}};
        ScheduleAction evaluation[] = {{.receive = forward}, {.run = forward}};
        tracer->pass.mode = PASS_TRAIN;
        schedule_run(tracer, &batch, &(PipelineSchedule){.actions = training, .count = COUNT_OF(training)});
        tracer->pass.mode = PASS_EVALUATE;
        schedule_run(tracer, &batch, &(PipelineSchedule){.actions = evaluation, .count = COUNT_OF(evaluation)});
    }
}

ExecutorSize executor_measure(const Placement *placement, const Backend *backend, ExecutorConfig config)
{
    Pool pool = {0};
    const Mesh *mesh = &placement->mesh;
    Backend tracing = backend_tracing(backend);
    Executor tracer = executor_create(&pool, placement, &tracing, config, 1);
    Arena logprob_arena = arena_create_dry_run();
    tracer.logprobs = logprobs_alloc(&logprob_arena, mesh, config.shape);
    executor_trace(&tracer, config.shape);
    Arena rope_arena = arena_create_dry_run();
    rope_table_create(&tracing, &rope_arena, placement->model->rope, config.shape.sequence_length);

    /* With so many micro-batches a schedule is in its steady state, and more would need no further slots. */
    int64_t steady_count = min_i64(tracer.micro_batch_count, 4 * (int64_t)mesh->pipeline.size);
    ExecutorSize size = {
        .slot_count = pp_schedule_training(&pool, mesh, steady_count).slot_count,
        .slot_bytes = tracer.slots[0].arena.peak,
        .scratch_bytes = tracer.scratch.peak,
        .rope_table_bytes = rope_arena.peak,
        .logprob_bytes = logprob_arena.peak,
    };
    size.workspace_bytes = size.slot_count * size.slot_bytes + size.scratch_bytes;
    for (int i = 0; i < GRAD_ARENA_COUNT; i++) {
        size.grad_arena_bytes[i] = tracer.grad_arenas[i].peak;
        size.workspace_bytes += size.grad_arena_bytes[i];
    }
    size.workspace_bytes = max_i64(size.workspace_bytes, config.min_workspace_bytes);
    size.device_bytes = size.workspace_bytes + size.rope_table_bytes + size.logprob_bytes;
    size.host_bytes =
        mesh->virtual_stages * host_inputs_per_virtual_stage(mesh, config.shape) * (int64_t)sizeof(int32_t);
    if (config.activation_checkpointing == ACTIVATION_CHECKPOINT_NONE)
        size.host_bytes += size.slot_count * micro_batch_max_units(placement) * (int64_t)sizeof(Tape);
    pool_free(&pool);
    return size;
}

static void schedules_free(void *executor)
{
    pool_free(&((Executor *)executor)->schedule_pool);
}

bool executor_open(Pool *pool, TrainState *state, ExecutorConfig config, Executor *executor, Error *error)
{
    const Placement *placement = state->placement;
    const Mesh *mesh = &placement->mesh;
    ExecutorSize size = executor_measure(placement, state->backend, config);
    Arena memory;
    if (!backend_reserve(pool, state->backend, size.device_bytes, &memory, error))
        return false;
    *executor = executor_create(pool, placement, state->backend, config, size.slot_count);
    executor->gradients = &state->gradients;
    schedules_build(executor, executor->micro_batch_count);
    pool_defer(pool, schedules_free, executor);
    ASSERT(executor->train_schedule.slot_count == size.slot_count);

    executor->workspace = arena_alloc_subarena(&memory, size.workspace_bytes);
    Arena workspace = executor->workspace;
    for (int64_t i = 0; i < size.slot_count; i++)
        executor->slots[i].arena = arena_alloc_subarena(&workspace, size.slot_bytes);
    executor->scratch = arena_alloc_subarena(&workspace, size.scratch_bytes);
    for (int i = 0; i < GRAD_ARENA_COUNT; i++)
        executor->grad_arenas[i] = arena_alloc_subarena(&workspace, size.grad_arena_bytes[i]);
    executor->logprobs = logprobs_alloc(&memory, mesh, config.shape);
    int64_t host_input_count = mesh->virtual_stages * host_inputs_per_virtual_stage(mesh, config.shape);
    executor->host_inputs = POOL_NEW(pool, int32_t, host_input_count);

    Pass *pass = &executor->pass;
    pass->weights = &state->store->weights;
    pass->row_scales = state->row_scales;
    pass->accumulators = state->gradients.accumulators;
    pass->stale_accumulators = state->gradients.stale_accumulators;
    pass->loss = (GradientAccumulator){
        .sums = tensor_slice_columns(state->totals, (Range){TOTAL_LOSS, 1}),
        .overflow = train_state_total(state, TOTAL_LOSS_OVERFLOW),
    };
    pass->rope_table = rope_table_create(state->backend, &memory, placement->model->rope, config.shape.sequence_length);
    return true;
}
