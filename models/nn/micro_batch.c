#include "models/nn/micro_batch.h"

#include "models/nn/steering.h"

int64_t micro_batch_max_units(const Placement *place)
{
    int64_t most = 0;
    for (int lap = 0; lap < place->mesh.virtual_stages; lap++)
        most = max_i64(most, place->virtual_stages[lap].count);
    return most;
}

MicroBatch micro_batch_create(Pool *pool, const Placement *place, Arena arena, bool keeps_tapes)
{
    int64_t units = micro_batch_max_units(place);
    return (MicroBatch){
        .arena = arena,
        .hidden_states = POOL_NEW(pool, HiddenStates, units + 1),
        .tapes = keeps_tapes ? POOL_NEW(pool, Tape, units) : NULL,
    };
}

void micro_batch_reset(MicroBatch *flight, Range units)
{
    exchange_wait(&flight->transfer);
    flight->arena.used = 0;
    flight->units = units;
    flight->inputs = (Inputs){0};
    flight->hidden_states[units.count] = (HiddenStates){0};
}

void weights_prefetch(const Pass *pass, int unit, int next_unit)
{
    if (!pass->weights || !pass->weights->prefetch)
        return;
    pass->weights->prefetch(pass->weights, unit);
    if (next_unit != NO_UNIT)
        pass->weights->prefetch(pass->weights, next_unit);
}

void weights_release(const Pass *pass, int unit)
{
    if (pass->weights && pass->weights->release)
        pass->weights->release(pass->weights, unit);
}

/* The shapes are found by tracing the units before. */
const HiddenStates *micro_batch_alloc_input(const Pass *pass, MicroBatch *flight)
{
    Backend tracing = backend_tracing(pass->backend);
    Arena arena = arena_create_dry_run();
    Pass trace = {.inputs = &flight->inputs,
                  .placement = pass->placement,
                  .backend = &tracing,
                  .mode = pass->mode,
                  .arena = &arena};
    HiddenStates shapes = {0};
    for (int unit = 0; micro_batch_has_tokens(flight) && unit < flight->units.first; unit++)
        shapes = unit_forward(&trace, unit, shapes);
    flight->hidden_states[0] = hidden_states_alloc(&flight->arena, &shapes);
    return &flight->hidden_states[0];
}

static void unit_run(Pass *pass, MicroBatch *flight, Arena *work, int unit)
{
    int64_t index = unit - flight->units.first;
    bool keeps = flight->tapes && pass->mode == PASS_TRAIN && unit >= pass->placement->model->frozen_units;
    pass->tape = keeps ? &flight->tapes[index] : NULL;
    pass->arena = keeps ? &flight->arena : work;
    work->used = 0;
    HiddenStates out = unit_forward(pass, unit, flight->hidden_states[index]);
    steering_reflect(pass, out.tensors[0]);
    flight->hidden_states[index + 1] = keeps ? out : hidden_states_clone(pass->backend, &flight->arena, &out);
}

const HiddenStates *micro_batch_forward(Pass *pass, MicroBatch *flight, Arena *work, int next_unit)
{
    Range units = flight->units;
    pass->inputs = &flight->inputs;
    weights_prefetch(pass, (int)units.first, NO_UNIT);
    exchange_wait(&flight->transfer);
    for (int unit = (int)units.first; unit < range_end(units); unit++) {
        weights_prefetch(pass, unit, unit + 1 < range_end(units) ? unit + 1 : next_unit);
        if (micro_batch_has_tokens(flight))
            unit_run(pass, flight, work, unit);
        weights_release(pass, unit);
    }
    return &flight->hidden_states[units.count];
}

bool micro_batch_has_next_stage(const Pass *pass, const MicroBatch *flight)
{
    return micro_batch_has_tokens(flight) && range_end(flight->units) < pass->placement->model->unit_count;
}
