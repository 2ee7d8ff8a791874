#include "models/nn/flight.h"

Flight flight_create(Pool *pool, const Placement *place, Arena arena, bool keeps_tapes)
{
    return (Flight){
        .arena = arena,
        .boundaries = POOL_NEW(pool, Boundary, place->units.count + 1),
        .tapes = keeps_tapes ? POOL_NEW(pool, Tape, place->units.count) : NULL,
    };
}

void flight_reset(Flight *flight)
{
    flight->arena.used = 0;
    flight->inputs = (Inputs){0};
}

void weights_prefetch(const Pass *pass, int unit, int next_unit)
{
    if (pass->weights)
        pass->weights->prefetch(pass->weights, unit);
    if (pass->weights && next_unit != NO_UNIT)
        pass->weights->prefetch(pass->weights, next_unit);
}

void weights_release(const Pass *pass, int unit)
{
    if (pass->weights)
        pass->weights->release(pass->weights, unit);
}

/* The shapes that the stage before will send, found by tracing the units up to this one. */
static Boundary arrival_shapes(const Pass *pass)
{
    Backend tracing = backend_tracing(pass->backend);
    Arena arena = arena_measuring();
    Pass trace = {pass->inputs, pass->place, &tracing, pass->purpose, .arena = &arena};
    Boundary boundary = {0};
    for (int unit = 0; unit < pass->place->units.first; unit++)
        boundary = unit_forward(&trace, unit, boundary);
    return boundary;
}

static void unit_run(Pass *pass, Flight *flight, Arena *work, int unit)
{
    int64_t index = unit - pass->place->units.first;
    bool keeps = flight->tapes && pass->purpose == PURPOSE_TRAIN;
    pass->tape = keeps ? &flight->tapes[index] : NULL;
    pass->arena = keeps ? &flight->arena : work;
    work->used = 0;
    Boundary out = unit_forward(pass, unit, flight->boundaries[index]);
    flight->boundaries[index + 1] = keeps ? out : boundary_copy(pass->backend, &flight->arena, &out);
}

void flight_forward(Pass *pass, Flight *flight, Arena *work, Relay *relay, int next_unit)
{
    const Mesh *mesh = &pass->place->mesh;
    Range units = pass->place->units;
    bool has_rows = flight->inputs.ids.rows > 0;
    pass->inputs = &flight->inputs;
    weights_prefetch(pass, (int)units.first, NO_UNIT);
    Boundary shapes = has_rows && mesh->pipeline.index > 0 ? arrival_shapes(pass) : (Boundary){0};
    flight->boundaries[0] = boundary_take(&flight->arena, &shapes);
    pipeline_receive(relay, mesh, pass->backend, FORWARD, &flight->boundaries[0]);
    for (int unit = (int)units.first; unit < range_end(units); unit++) {
        weights_prefetch(pass, unit, unit + 1 < range_end(units) ? unit + 1 : next_unit);
        if (has_rows)
            unit_run(pass, flight, work, unit);
        weights_release(pass, unit);
    }
    if (has_rows && !axis_is_last(mesh->pipeline))
        pipeline_send(relay, mesh, pass->backend, FORWARD, &flight->boundaries[units.count]);
}
