#include "models/training/step/executor.h"

#include "parallel/axes/data_parallel.h"

static Arena *carry_take(Executor *executor, int64_t boundary)
{
    Arena *carry = &executor->grad_arenas[boundary ? boundary % 2 : GRAD_ARENA_OUTGOING];
    carry->used = 0;
    return carry;
}

static int64_t lap_room(const Mesh *mesh, BatchShape shape)
{
    return dp_local_sequences(mesh, shape.batch_size).count * inputs_scratch_count(shape);
}

static const HiddenStates *forward_prepare(Executor *executor, const Batch *batch, ScheduleOp turn)
{
    Pass *pass = &executor->pass;
    const Mesh *mesh = &pass->placement->mesh;
    MicroBatch *flight = &executor->slots[turn.slot];
    Range share = dp_local_sequences(mesh, batch->shape.batch_size);
    Range sequences = range_split(share.count, executor->micro_batch_count, turn.micro_batch);
    InputUploader upload = {.backend = pass->backend,
                            .arena = &flight->arena,
                            .context = mesh->context,
                            .activation_dtype = pass->placement->numerics.activation};
    if (executor->host_inputs)
        upload.scratch = executor->host_inputs + turn.virtual_stage * lap_room(mesh, batch->shape) +
                         sequences.first * inputs_scratch_count(batch->shape);
    micro_batch_reset(flight, pass->placement->virtual_stages[turn.virtual_stage]);
    if (sequences.count)
        flight->inputs = inputs_upload(upload, batch, (Range){share.first + sequences.first, sequences.count});
    return micro_batch_alloc_input(pass, flight);
}

static const HiddenStates *backward_prepare(Executor *executor, const MicroBatch *flight)
{
    int64_t count = flight->units.count;
    executor->incoming_grad = (HiddenStates){0};
    if (micro_batch_has_next_stage(&executor->pass, flight) &&
        model_needs_input_gradient(executor->pass.placement->model, range_end(flight->units)))
        executor->incoming_grad = hidden_states_alloc(carry_take(executor, count), &flight->hidden_states[count]);
    return &executor->incoming_grad;
}

static HiddenStates unit_run_backward(Executor *executor, MicroBatch *flight, int unit, const HiddenStates *d_out)
{
    Pass *pass = &executor->pass;
    int64_t index = unit - flight->units.first;
    executor->scratch.used = 0;
    pass->arena = &executor->scratch;
    pass->tape = flight->tapes ? &flight->tapes[index] : executor->recompute_tape;
    if (!flight->tapes)
        unit_forward(pass, unit, flight->hidden_states[index]);
    HiddenStates d_in = unit_backward(pass, unit, d_out);
    if (!index)
        exchange_wait(&executor->outgoing_grad_handle);
    return hidden_states_clone(pass->backend, carry_take(executor, index), &d_in);
}

static HiddenStates flight_backward(Executor *executor, MicroBatch *flight, bool last_micro_batch, int next_unit)
{
    Pass *pass = &executor->pass;
    Range units = model_trainable_units(pass->placement->model, flight->units);
    HiddenStates gradient = executor->incoming_grad;
    pass->inputs = &flight->inputs;
    exchange_wait(&flight->transfer);
    for (int unit = (int)range_end(units) - 1; unit >= units.first; unit--) {
        weights_prefetch(pass, unit, unit > units.first ? unit - 1 : next_unit);
        if (executor->gradients)
            gradients_begin_unit(executor->gradients, unit);
        if (micro_batch_has_tokens(flight))
            gradient = unit_run_backward(executor, flight, unit, &gradient);
        if (executor->gradients)
            gradients_end_unit(executor->gradients, unit, last_micro_batch);
        weights_release(pass, unit);
    }
    return gradient;
}

/* Gives what is to be sent on. */
static HiddenStates turn_run(Executor *executor, ScheduleOp turn, int next_unit)
{
    MicroBatch *flight = &executor->slots[turn.slot];
    if (turn.direction == BACKWARD)
        return flight_backward(executor, flight, turn.micro_batch == executor->micro_batch_count - 1, next_unit);
    const HiddenStates *out = micro_batch_forward(&executor->pass, flight, &executor->scratch, next_unit);
    return micro_batch_has_next_stage(&executor->pass, flight) ? *out : (HiddenStates){0};
}

static void action_run(Executor *executor, const Batch *batch, ScheduleAction action, int next_unit)
{
    const Mesh *mesh = &executor->pass.placement->mesh;
    MicroBatch *receiver = &executor->slots[action.receive.slot];
    HiddenStates out = action.run.present ? turn_run(executor, action.run, next_unit) : (HiddenStates){0};
    HiddenStates in = {0};
    if (action.receive.present)
        in = action.receive.direction == FORWARD ? *forward_prepare(executor, batch, action.receive)
                                                 : *backward_prepare(executor, receiver);

    Exchange *exchange = exchange_begin(mesh->transport, executor->pass.backend, CHANNEL_PIPELINE);
    pp_send(exchange, mesh, action.run.direction, &out);
    pp_receive(exchange, mesh, action.receive.direction, &in);
    ExchangeHandle ticket = exchange_start(exchange);
    if (out.count)
        *(action.run.direction == FORWARD ? &executor->slots[action.run.slot].transfer
                                          : &executor->outgoing_grad_handle) = ticket;
    if (in.count)
        receiver->transfer = ticket;
}

static int next_unit_after(const Placement *place, const PipelineSchedule *schedule, int64_t action)
{
    while (++action < schedule->count) {
        ScheduleOp turn = schedule->actions[action].run;
        Range units = place->virtual_stages[turn.virtual_stage];
        if (turn.present && turn.direction == FORWARD)
            return (int)units.first;
        if (turn.present && model_trainable_units(place->model, units).count)
            return (int)range_end(units) - 1;
    }
    return NO_UNIT;
}

static void schedule_run(Executor *executor, const Batch *batch, const PipelineSchedule *schedule)
{
    for (int64_t i = 0; i < schedule->count; i++)
        action_run(executor, batch, schedule->actions[i], next_unit_after(executor->pass.placement, schedule, i));
    for (int64_t i = 0; i < schedule->slot_count; i++)
        exchange_wait(&executor->slots[i].transfer);
    exchange_wait(&executor->outgoing_grad_handle);
}

static int64_t batch_blocks(BatchShape shape)
{
    return shape.batch_size * ceil_div(max_i64(shape.sequence_length, shape.encoder_length), GRADIENT_BLOCK_ROWS);
}

static void pass_begin(Executor *executor, PassMode purpose, const Batch *batch, float loss_scale)
{
    executor->pass.mode = purpose;
    executor->pass.loss_scale = loss_scale;
    executor->pass.loss.limit = gradient_overflow_limit(batch_blocks(batch->shape));
}

void executor_forward_backward(Executor *executor, const Batch *batch, float loss_scale)
{
    pass_begin(executor, PASS_TRAIN, batch, loss_scale);
    gradients_begin_step(executor->gradients, batch_blocks(batch->shape));
    schedule_run(executor, batch, &executor->train_schedule);
}

void executor_forward_only(Executor *executor, const Batch *batch, float loss_scale)
{
    pass_begin(executor, PASS_EVALUATE, batch, loss_scale);
    schedule_run(executor, batch, &executor->eval_schedule);
}

int64_t executor_micro_batch_count(ExecutorConfig workload, const Mesh *mesh)
{
    int64_t fewest = ceil_div(ceil_div(workload.shape.batch_size, mesh->data.size), workload.micro_batch_size);
    return round_up(fewest, mesh->virtual_stages > 1 ? mesh->pipeline.size : 1);
}

static Executor executor_create(Pool *pool, const Placement *place, Backend *backend, ExecutorConfig workload,
                                int64_t flights)
{
    Executor executor = {
        .pass = {.placement = place, .backend = backend, .max_chunk_logits = workload.chunk_logits},
        .micro_batch_count = executor_micro_batch_count(workload, &place->mesh),
        .slots = POOL_NEW(pool, MicroBatch, flights),
        .recompute_tape = POOL_NEW(pool, Tape, 1),
        .scratch = arena_create_dry_run(),
        .grad_arenas = {arena_create_dry_run(), arena_create_dry_run(), arena_create_dry_run()},
    };
    for (int64_t i = 0; i < flights; i++)
        executor.slots[i] = micro_batch_create(pool, place, arena_create_dry_run(), !workload.activation_checkpointing);
    return executor;
}

/* Takes the first micro-batch, which is the largest, through every lap. */
static void executor_trace(Executor *trace, BatchShape shape)
{
    Batch batch = {.shape = shape};
    batch.shape.batch_size = max_i64(shape.batch_size, trace->pass.placement->mesh.data.size);
    for (int lap = 0; lap < trace->pass.placement->mesh.virtual_stages; lap++) {
        ScheduleOp forward = {true, FORWARD, lap};
        ScheduleOp backward = {true, BACKWARD, lap};
        ScheduleAction training[] = {{.receive = forward}, {forward, backward}, {backward}};
        ScheduleAction evaluation[] = {{.receive = forward}, {forward}};
        trace->pass.mode = PASS_TRAIN;
        schedule_run(trace, &batch, &(PipelineSchedule){training, COUNT_OF(training)});
        trace->pass.mode = PASS_EVALUATE;
        schedule_run(trace, &batch, &(PipelineSchedule){evaluation, COUNT_OF(evaluation)});
    }
}

ExecutorSize executor_measure(const Placement *place, const Backend *backend, ExecutorConfig workload)
{
    Pool pool = {0};
    const Mesh *mesh = &place->mesh;
    Backend tracing = backend_tracing(backend);
    Executor trace = executor_create(&pool, place, &tracing, workload, 1);
    executor_trace(&trace, workload.shape);

    Arena table = arena_create_dry_run();
    rope_table_create(&tracing, &table, place->model->rope, workload.shape.sequence_length);
    ExecutorSize size = {
        /* Further micro-batches only repeat the pattern. */
        .slot_count =
            pp_schedule_training(&pool, mesh, min_i64(trace.micro_batch_count, 4 * (int64_t)mesh->pipeline.size))
                .slot_count,
        .slot_bytes = trace.slots[0].arena.peak,
        .scratch_bytes = trace.scratch.peak,
        .rope_table_bytes = table.peak,
    };
    size.device_bytes = size.slot_count * size.slot_bytes + size.scratch_bytes + size.rope_table_bytes;
    for (int i = 0; i < GRAD_ARENA_COUNT; i++) {
        size.grad_arena_bytes[i] = trace.grad_arenas[i].peak;
        size.device_bytes += size.grad_arena_bytes[i];
    }
    size.host_bytes =
        mesh->virtual_stages * lap_room(mesh, workload.shape) * (int64_t)sizeof(int32_t) +
        (workload.activation_checkpointing ? 0
                                           : size.slot_count * micro_batch_max_units(place) * (int64_t)sizeof(Tape));
    pool_free(&pool);
    return size;
}

bool executor_open(Pool *pool, TrainState *state, ExecutorConfig workload, Executor *executor, Error *error)
{
    const Placement *place = state->placement;
    ExecutorSize size = executor_measure(place, state->backend, workload);
    Arena block;
    if (!backend_reserve(pool, state->backend, size.device_bytes, &block, error))
        return false;
    *executor = executor_create(pool, place, state->backend, workload, size.slot_count);
    executor->train_schedule = pp_schedule_training(pool, &place->mesh, executor->micro_batch_count);
    executor->eval_schedule = pp_schedule_evaluation(pool, &place->mesh, executor->micro_batch_count, size.slot_count);
    ASSERT(executor->train_schedule.slot_count == size.slot_count);
    for (int64_t i = 0; i < size.slot_count; i++)
        executor->slots[i].arena = arena_alloc_subarena(&block, size.slot_bytes);
    executor->scratch = arena_alloc_subarena(&block, size.scratch_bytes);
    for (int i = 0; i < GRAD_ARENA_COUNT; i++)
        executor->grad_arenas[i] = arena_alloc_subarena(&block, size.grad_arena_bytes[i]);
    executor->host_inputs =
        POOL_NEW(pool, int32_t, place->mesh.virtual_stages * lap_room(&place->mesh, workload.shape));
    executor->gradients = &state->gradients;

    Pass *pass = &executor->pass;
    pass->weights = &state->store->weights;
    pass->accumulators = state->gradients.accumulators;
    pass->stale_accumulators = state->gradients.stale_accumulators;
    pass->loss = (GradientAccumulator){.sums = tensor_slice_columns(state->totals, (Range){TOTAL_LOSS, 1}),
                                       .overflow = train_state_total(state, TOTAL_LOSS_OVERFLOW)};
    pass->rope_table = rope_table_create(state->backend, &block, place->model->rope, workload.shape.sequence_length);
    return true;
}
