#include "models/nn/flight.h"

#include "models/nn/steering.h"

int64_t flight_most_units(const Placement *place)
{
    int64_t most = 0;
    for (int lap = 0; lap < place->mesh.laps; lap++)
        most = max_i64(most, place->stages[lap].count);
    return most;
}

Flight flight_create(Pool *pool, const Placement *place, Arena arena, bool keeps_tapes)
{
    int64_t units = flight_most_units(place);
    return (Flight){
        .arena = arena,
        .boundaries = POOL_NEW(pool, Boundary, units + 1),
        .tapes = keeps_tapes ? POOL_NEW(pool, Tape, units) : NULL,
    };
}

void flight_reset(Flight *flight, Range units)
{
    ticket_wait(&flight->traffic);
    flight->arena.used = 0;
    flight->units = units;
    flight->inputs = (Inputs){0};
    flight->boundaries[units.count] = (Boundary){0};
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
const Boundary *flight_expect(const Pass *pass, Flight *flight)
{
    Backend tracing = backend_tracing(pass->backend);
    Arena arena = arena_measuring();
    Pass trace = {&flight->inputs, pass->place, &tracing, pass->purpose, .arena = &arena};
    Boundary shapes = {0};
    for (int unit = 0; flight_has_rows(flight) && unit < flight->units.first; unit++)
        shapes = unit_forward(&trace, unit, shapes);
    flight->boundaries[0] = boundary_take(&flight->arena, &shapes);
    return &flight->boundaries[0];
}

static void unit_run(Pass *pass, Flight *flight, Arena *work, int unit)
{
    int64_t index = unit - flight->units.first;
    bool keeps = flight->tapes && pass->purpose == PURPOSE_TRAIN && unit >= pass->place->model->frozen_units;
    pass->tape = keeps ? &flight->tapes[index] : NULL;
    pass->arena = keeps ? &flight->arena : work;
    work->used = 0;
    Boundary out = unit_forward(pass, unit, flight->boundaries[index]);
    steering_reflect(pass, out.tensors[0]);
    flight->boundaries[index + 1] = keeps ? out : boundary_copy(pass->backend, &flight->arena, &out);
}

const Boundary *flight_forward(Pass *pass, Flight *flight, Arena *work, int next_unit)
{
    Range units = flight->units;
    pass->inputs = &flight->inputs;
    weights_prefetch(pass, (int)units.first, NO_UNIT);
    ticket_wait(&flight->traffic);
    for (int unit = (int)units.first; unit < range_end(units); unit++) {
        weights_prefetch(pass, unit, unit + 1 < range_end(units) ? unit + 1 : next_unit);
        if (flight_has_rows(flight))
            unit_run(pass, flight, work, unit);
        weights_release(pass, unit);
    }
    return &flight->boundaries[units.count];
}

bool flight_goes_on(const Pass *pass, const Flight *flight)
{
    return flight_has_rows(flight) && range_end(flight->units) < pass->place->model->unit_count;
}
