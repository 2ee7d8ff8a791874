#include "models/training/executor.h"

#include "parallel/data.h"

static Flight *flight_of(Executor *executor, int64_t micro_batch)
{
    return &executor->flights[micro_batch % executor->schedule.in_flight];
}

static int64_t micro_batch_count(const Executor *executor)
{
    return executor->schedule.count / 2;
}

static void micro_batch_forward(Executor *executor, const Batch *batch, int64_t micro_batch, int next_unit)
{
    Pass *pass = &executor->pass;
    Flight *flight = flight_of(executor, micro_batch);
    Range share = data_share(&pass->place->mesh, batch->shape.sequences);
    Range sequences = range_share(share.count, micro_batch_count(executor), micro_batch);
    Segment *segments =
        executor->segments ? executor->segments + sequences.first * inputs_most_segments(batch->shape) : NULL;
    flight_reset(flight);
    if (sequences.count)
        flight->inputs =
            inputs_upload(pass->backend, &flight->arena, batch, (Range){share.first + sequences.first, sequences.count},
                          pass->place->numerics.activation, segments);
    flight_forward(pass, flight, &executor->work, &executor->relay, next_unit);
}

static Arena *carry_take(Executor *executor, int64_t boundary)
{
    Arena *carry = &executor->carry[boundary ? boundary % 2 : CARRY_RETURNED];
    carry->used = 0;
    return carry;
}

static Boundary unit_run_backward(Executor *executor, Flight *flight, int unit, const Boundary *d_out)
{
    Pass *pass = &executor->pass;
    int64_t index = unit - pass->place->units.first;
    executor->work.used = 0;
    pass->arena = &executor->work;
    pass->tape = flight->tapes ? &flight->tapes[index] : executor->recomputed;
    if (!flight->tapes)
        unit_forward(pass, unit, flight->boundaries[index]);
    Boundary d_in = unit_backward(pass, unit, d_out);
    return boundary_copy(pass->backend, carry_take(executor, index), &d_in);
}

static void micro_batch_backward(Executor *executor, int64_t micro_batch, int next_unit)
{
    Pass *pass = &executor->pass;
    const Mesh *mesh = &pass->place->mesh;
    Range units = pass->place->units;
    Flight *flight = flight_of(executor, micro_batch);
    bool has_rows = flight->inputs.ids.rows > 0;
    pass->inputs = &flight->inputs;
    Boundary gradient = {0};
    if (has_rows && !axis_is_last(mesh->pipeline))
        gradient = boundary_take(carry_take(executor, units.count), &flight->boundaries[units.count]);
    pipeline_receive(&executor->relay, mesh, pass->backend, BACKWARD, &gradient);
    for (int unit = (int)range_end(units) - 1; unit >= units.first; unit--) {
        weights_prefetch(pass, unit, unit > units.first ? unit - 1 : next_unit);
        if (executor->gradients)
            gradients_begin_unit(executor->gradients, unit);
        if (has_rows)
            gradient = unit_run_backward(executor, flight, unit, &gradient);
        if (executor->gradients)
            gradients_end_unit(executor->gradients, unit, micro_batch == micro_batch_count(executor) - 1);
        weights_release(pass, unit);
    }
    if (has_rows && mesh->pipeline.index > 0)
        pipeline_send(&executor->relay, mesh, pass->backend, BACKWARD, &gradient);
}

static int64_t batch_blocks(BatchShape shape)
{
    return shape.sequences * divide_up(max_i64(shape.length, shape.feature_length), BLOCK_ROWS);
}

static void pass_begin(Executor *executor, Purpose purpose, const Batch *batch, float loss_scale)
{
    executor->pass.purpose = purpose;
    executor->pass.loss_scale = loss_scale;
    executor->pass.loss.limit = gradient_limit(batch_blocks(batch->shape));
}

void executor_train(Executor *executor, const Batch *batch, float loss_scale)
{
    Range units = executor->pass.place->units;
    const Action *end = executor->schedule.actions + executor->schedule.count;
    pass_begin(executor, PURPOSE_TRAIN, batch, loss_scale);
    if (executor->gradients)
        gradients_begin_step(executor->gradients, batch_blocks(batch->shape));
    for (const Action *action = executor->schedule.actions; action < end; action++) {
        int next_unit = NO_UNIT;
        if (action + 1 < end)
            next_unit = (int)(action[1].direction == FORWARD ? units.first : range_end(units) - 1);
        if (action->direction == FORWARD)
            micro_batch_forward(executor, batch, action->micro_batch, next_unit);
        else
            micro_batch_backward(executor, action->micro_batch, next_unit);
        if (action->sends_alone)
            pipeline_flush(&executor->relay);
    }
    pipeline_flush(&executor->relay);
}

void executor_evaluate(Executor *executor, const Batch *batch, float loss_scale)
{
    int64_t count = micro_batch_count(executor);
    pass_begin(executor, PURPOSE_EVALUATE, batch, loss_scale);
    for (int64_t i = 0; i < count; i++)
        micro_batch_forward(executor, batch, i, i + 1 < count ? (int)executor->pass.place->units.first : NO_UNIT);
    pipeline_flush(&executor->relay);
}

static Executor executor_create(Pool *pool, const Placement *place, Backend *backend, Workload workload,
                                int64_t micro_batches)
{
    Executor executor = {
        .pass = {.place = place, .backend = backend, .chunk_logits = workload.chunk_logits},
        .schedule = schedule_1f1b(pool, place->mesh.pipeline, micro_batches),
        .recomputed = POOL_NEW(pool, Tape, 1),
        .work = arena_measuring(),
        .carry = {arena_measuring(), arena_measuring(), arena_measuring()},
    };
    executor.flights = POOL_NEW(pool, Flight, executor.schedule.in_flight);
    for (int64_t i = 0; i < executor.schedule.in_flight; i++)
        executor.flights[i] = flight_create(pool, place, arena_measuring(), !workload.recompute);
    return executor;
}

static int64_t segment_count(const Placement *place, BatchShape shape)
{
    return data_share(&place->mesh, shape.sequences).count * inputs_most_segments(shape);
}

ExecutorSize executor_measure(const Placement *place, const Backend *backend, Workload workload)
{
    Pool pool = {0};
    Axis data = place->mesh.data;
    ExecutorSize size = {.micro_batches =
                             divide_up(divide_up(workload.shape.sequences, data.size), workload.micro_batch)};
    size.flights = schedule_1f1b(&pool, place->mesh.pipeline, size.micro_batches).in_flight;

    /* A batch that gives every data rank one micro-batch, as large as this rank's largest. */
    Batch batch = {.shape = workload.shape};
    batch.shape.sequences =
        data.size * max_i64(1, divide_up(data_share(&place->mesh, workload.shape.sequences).count, size.micro_batches));
    Backend tracing = backend_tracing(backend);
    Executor trace = executor_create(&pool, place, &tracing, workload, 1);
    executor_train(&trace, &batch, 1.0f);
    size.flops = trace.pass.flops;
    executor_evaluate(&trace, &batch, 1.0f);

    Arena table = arena_measuring();
    rotary_table(&tracing, &table, place->model->rotary, workload.shape.length);
    size.table_bytes = table.peak;
    size.flight_bytes = trace.flights[0].arena.peak;
    size.work_bytes = trace.work.peak;
    size.device_bytes = size.flights * size.flight_bytes + size.work_bytes + size.table_bytes;
    for (int i = 0; i < CARRIES; i++) {
        size.carry_bytes[i] = trace.carry[i].peak;
        size.device_bytes += size.carry_bytes[i];
    }
    size.host_bytes = segment_count(place, workload.shape) * (int64_t)sizeof(Segment) +
                      (workload.recompute ? 0 : size.flights * place->units.count * (int64_t)sizeof(Tape));
    pool_free(&pool);
    return size;
}

bool executor_open(Pool *pool, TrainState *state, Workload workload, Executor *executor, Error *error)
{
    const Placement *place = state->place;
    ExecutorSize size = executor_measure(place, state->backend, workload);
    Arena block;
    if (!backend_reserve(pool, state->backend, size.device_bytes, &block, error))
        return false;
    *executor = executor_create(pool, place, state->backend, workload, size.micro_batches);
    for (int64_t i = 0; i < size.flights; i++)
        executor->flights[i].arena = arena_split(&block, size.flight_bytes);
    executor->work = arena_split(&block, size.work_bytes);
    for (int i = 0; i < CARRIES; i++)
        executor->carry[i] = arena_split(&block, size.carry_bytes[i]);
    executor->segments = POOL_NEW(pool, Segment, segment_count(place, workload.shape));
    executor->gradients = &state->gradients;

    Pass *pass = &executor->pass;
    pass->weights = state->weights;
    pass->sinks = state->gradients.sinks;
    pass->loss = (GradientSink){tensor_columns(state->totals, (Range){TOTAL_LOSS, 1}),
                                .fault = state_total(state, TOTAL_LOSS_FAULT)};
    pass->rotary_table = rotary_table(state->backend, &block, place->model->rotary, workload.shape.length);
    return true;
}
