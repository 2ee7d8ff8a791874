#include "models/training/executor.h"

#include "parallel/data.h"

static Arena *carry_take(Executor *executor, int64_t boundary)
{
    Arena *carry = &executor->carry[boundary ? boundary % 2 : CARRY_RETURNED];
    carry->used = 0;
    return carry;
}

static int64_t lap_room(const Mesh *mesh, BatchShape shape)
{
    return data_share(mesh, shape.sequences).count * inputs_room(shape);
}

static const Boundary *forward_prepare(Executor *executor, const Batch *batch, Turn turn)
{
    Pass *pass = &executor->pass;
    const Mesh *mesh = &pass->place->mesh;
    Flight *flight = &executor->flights[turn.flight];
    Range share = data_share(mesh, batch->shape.sequences);
    Range sequences = range_share(share.count, executor->micro_batches, turn.micro_batch);
    Upload upload = {pass->backend, &flight->arena, mesh->context, pass->place->numerics.activation};
    if (executor->room)
        upload.room =
            executor->room + turn.lap * lap_room(mesh, batch->shape) + sequences.first * inputs_room(batch->shape);
    flight_reset(flight, pass->place->stages[turn.lap]);
    if (sequences.count)
        flight->inputs = inputs_upload(upload, batch, (Range){share.first + sequences.first, sequences.count});
    return flight_expect(pass, flight);
}

static const Boundary *backward_prepare(Executor *executor, const Flight *flight)
{
    int64_t count = flight->units.count;
    executor->arriving = (Boundary){0};
    if (flight_goes_on(&executor->pass, flight) &&
        model_hands_back(executor->pass.place->model, range_end(flight->units)))
        executor->arriving = boundary_take(carry_take(executor, count), &flight->boundaries[count]);
    return &executor->arriving;
}

static Boundary unit_run_backward(Executor *executor, Flight *flight, int unit, const Boundary *d_out)
{
    Pass *pass = &executor->pass;
    int64_t index = unit - flight->units.first;
    executor->work.used = 0;
    pass->arena = &executor->work;
    pass->tape = flight->tapes ? &flight->tapes[index] : executor->recomputed;
    if (!flight->tapes)
        unit_forward(pass, unit, flight->boundaries[index]);
    Boundary d_in = unit_backward(pass, unit, d_out);
    if (!index)
        ticket_wait(&executor->returning);
    return boundary_copy(pass->backend, carry_take(executor, index), &d_in);
}

static Boundary flight_backward(Executor *executor, Flight *flight, bool last_micro_batch, int next_unit)
{
    Pass *pass = &executor->pass;
    Range units = model_learning_units(pass->place->model, flight->units);
    Boundary gradient = executor->arriving;
    pass->inputs = &flight->inputs;
    ticket_wait(&flight->traffic);
    for (int unit = (int)range_end(units) - 1; unit >= units.first; unit--) {
        weights_prefetch(pass, unit, unit > units.first ? unit - 1 : next_unit);
        if (executor->gradients)
            gradients_begin_unit(executor->gradients, unit);
        if (flight_has_rows(flight))
            gradient = unit_run_backward(executor, flight, unit, &gradient);
        if (executor->gradients)
            gradients_end_unit(executor->gradients, unit, last_micro_batch);
        weights_release(pass, unit);
    }
    return gradient;
}

/* Gives what is to be sent on. */
static Boundary turn_run(Executor *executor, Turn turn, int next_unit)
{
    Flight *flight = &executor->flights[turn.flight];
    if (turn.direction == BACKWARD)
        return flight_backward(executor, flight, turn.micro_batch == executor->micro_batches - 1, next_unit);
    const Boundary *out = flight_forward(&executor->pass, flight, &executor->work, next_unit);
    return flight_goes_on(&executor->pass, flight) ? *out : (Boundary){0};
}

static void action_run(Executor *executor, const Batch *batch, Action action, int next_unit)
{
    const Mesh *mesh = &executor->pass.place->mesh;
    Flight *receiver = &executor->flights[action.receive.flight];
    Boundary out = action.run.present ? turn_run(executor, action.run, next_unit) : (Boundary){0};
    Boundary in = {0};
    if (action.receive.present)
        in = action.receive.direction == FORWARD ? *forward_prepare(executor, batch, action.receive)
                                                 : *backward_prepare(executor, receiver);

    Exchange *exchange = exchange_begin(mesh->transport, executor->pass.backend, CHANNEL_PIPELINE);
    pipeline_send(exchange, mesh, action.run.direction, &out);
    pipeline_receive(exchange, mesh, action.receive.direction, &in);
    Ticket ticket = exchange_start(exchange);
    if (out.count)
        *(action.run.direction == FORWARD ? &executor->flights[action.run.flight].traffic : &executor->returning) =
            ticket;
    if (in.count)
        receiver->traffic = ticket;
}

static int next_unit_after(const Placement *place, const Schedule *schedule, int64_t action)
{
    while (++action < schedule->count) {
        Turn turn = schedule->actions[action].run;
        Range units = place->stages[turn.lap];
        if (turn.present && turn.direction == FORWARD)
            return (int)units.first;
        if (turn.present && model_learning_units(place->model, units).count)
            return (int)range_end(units) - 1;
    }
    return NO_UNIT;
}

static void schedule_run(Executor *executor, const Batch *batch, const Schedule *schedule)
{
    for (int64_t i = 0; i < schedule->count; i++)
        action_run(executor, batch, schedule->actions[i], next_unit_after(executor->pass.place, schedule, i));
    for (int64_t i = 0; i < schedule->flights; i++)
        ticket_wait(&executor->flights[i].traffic);
    ticket_wait(&executor->returning);
}

static int64_t batch_blocks(BatchShape shape)
{
    return shape.sequences * divide_up(max_i64(shape.length, shape.encoder_length), BLOCK_ROWS);
}

static void pass_begin(Executor *executor, Purpose purpose, const Batch *batch, float loss_scale)
{
    executor->pass.purpose = purpose;
    executor->pass.loss_scale = loss_scale;
    executor->pass.loss.limit = gradient_limit(batch_blocks(batch->shape));
}

void executor_train(Executor *executor, const Batch *batch, float loss_scale)
{
    pass_begin(executor, PURPOSE_TRAIN, batch, loss_scale);
    gradients_begin_step(executor->gradients, batch_blocks(batch->shape));
    schedule_run(executor, batch, &executor->training);
}

void executor_evaluate(Executor *executor, const Batch *batch, float loss_scale)
{
    pass_begin(executor, PURPOSE_EVALUATE, batch, loss_scale);
    schedule_run(executor, batch, &executor->evaluation);
}

int64_t workload_micro_batches(Workload workload, const Mesh *mesh)
{
    int64_t fewest = divide_up(divide_up(workload.shape.sequences, mesh->data.size), workload.micro_batch);
    return round_up(fewest, mesh->laps > 1 ? mesh->pipeline.size : 1);
}

static Executor executor_create(Pool *pool, const Placement *place, Backend *backend, Workload workload,
                                int64_t flights)
{
    Executor executor = {
        .pass = {.place = place, .backend = backend, .chunk_logits = workload.chunk_logits},
        .micro_batches = workload_micro_batches(workload, &place->mesh),
        .flights = POOL_NEW(pool, Flight, flights),
        .recomputed = POOL_NEW(pool, Tape, 1),
        .work = arena_measuring(),
        .carry = {arena_measuring(), arena_measuring(), arena_measuring()},
    };
    for (int64_t i = 0; i < flights; i++)
        executor.flights[i] = flight_create(pool, place, arena_measuring(), !workload.recompute);
    return executor;
}

/* Takes the first micro-batch, which is the largest, through every lap. */
static void executor_trace(Executor *trace, BatchShape shape)
{
    Batch batch = {.shape = shape};
    batch.shape.sequences = max_i64(shape.sequences, trace->pass.place->mesh.data.size);
    for (int lap = 0; lap < trace->pass.place->mesh.laps; lap++) {
        Turn forward = {true, FORWARD, lap};
        Turn backward = {true, BACKWARD, lap};
        Action training[] = {{.receive = forward}, {forward, backward}, {backward}};
        Action evaluation[] = {{.receive = forward}, {forward}};
        trace->pass.purpose = PURPOSE_TRAIN;
        schedule_run(trace, &batch, &(Schedule){training, COUNT_OF(training)});
        trace->pass.purpose = PURPOSE_EVALUATE;
        schedule_run(trace, &batch, &(Schedule){evaluation, COUNT_OF(evaluation)});
    }
}

ExecutorSize executor_measure(const Placement *place, const Backend *backend, Workload workload)
{
    Pool pool = {0};
    const Mesh *mesh = &place->mesh;
    Backend tracing = backend_tracing(backend);
    Executor trace = executor_create(&pool, place, &tracing, workload, 1);
    executor_trace(&trace, workload.shape);

    Arena table = arena_measuring();
    rotary_table(&tracing, &table, place->model->rotary, workload.shape.length);
    ExecutorSize size = {
        /* Further micro-batches only repeat the pattern. */
        .flights =
            schedule_training(&pool, mesh, min_i64(trace.micro_batches, 4 * (int64_t)mesh->pipeline.size)).flights,
        .flight_bytes = trace.flights[0].arena.peak,
        .work_bytes = trace.work.peak,
        .table_bytes = table.peak,
    };
    size.device_bytes = size.flights * size.flight_bytes + size.work_bytes + size.table_bytes;
    for (int i = 0; i < CARRIES; i++) {
        size.carry_bytes[i] = trace.carry[i].peak;
        size.device_bytes += size.carry_bytes[i];
    }
    size.host_bytes = mesh->laps * lap_room(mesh, workload.shape) * (int64_t)sizeof(int32_t) +
                      (workload.recompute ? 0 : size.flights * flight_most_units(place) * (int64_t)sizeof(Tape));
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
    *executor = executor_create(pool, place, state->backend, workload, size.flights);
    executor->training = schedule_training(pool, &place->mesh, executor->micro_batches);
    executor->evaluation = schedule_evaluation(pool, &place->mesh, executor->micro_batches, size.flights);
    ASSERT(executor->training.flights == size.flights);
    for (int64_t i = 0; i < size.flights; i++)
        executor->flights[i].arena = arena_split(&block, size.flight_bytes);
    executor->work = arena_split(&block, size.work_bytes);
    for (int i = 0; i < CARRIES; i++)
        executor->carry[i] = arena_split(&block, size.carry_bytes[i]);
    executor->room = POOL_NEW(pool, int32_t, place->mesh.laps * lap_room(&place->mesh, workload.shape));
    executor->gradients = &state->gradients;

    Pass *pass = &executor->pass;
    pass->weights = state->weights;
    pass->sinks = state->gradients.sinks;
    pass->stale_sinks = state->gradients.stale_sinks;
    pass->loss = (GradientSink){tensor_columns(state->totals, (Range){TOTAL_LOSS, 1}),
                                .fault = state_total(state, TOTAL_LOSS_FAULT)};
    pass->rotary_table = rotary_table(state->backend, &block, place->model->rotary, workload.shape.length);
    return true;
}
