#include "parallel/pipeline.h"

/* The last stage hands blocks to the others for as long as that shortens the longest stage. */
static int64_t last_stage_blocks(Chain chain, int stages)
{
    int64_t blocks = chain.block_count / stages;
    while (blocks > 1 && (double)divide_up(chain.block_count - blocks + 1, stages - 1) < (double)blocks + chain.head)
        blocks--;
    return blocks;
}

Range pipeline_units(Chain chain, int stages, int stage)
{
    if (stages == 1)
        return (Range){0, chain.units};
    int64_t before_last = chain.block_count - last_stage_blocks(chain, stages);
    if (stage == stages - 1)
        return (Range){chain.blocks[before_last], chain.units - chain.blocks[before_last]};
    Range share = range_share(before_last, stages - 1, stage);
    int64_t first = stage == 0 ? 0 : chain.blocks[share.first];
    return (Range){first, chain.blocks[range_end(share)] - first};
}

Boundary boundary_take(Arena *arena, const Boundary *shapes)
{
    Boundary boundary = {.count = shapes->count};
    for (int i = 0; i < shapes->count; i++)
        boundary.tensors[i] = arena_tensor(arena, shapes->tensors[i]);
    return boundary;
}

Boundary boundary_copy(Backend *backend, Arena *arena, const Boundary *from)
{
    Boundary copy = boundary_take(arena, from);
    for (int i = 0; i < from->count; i++)
        kernel_copy(backend, &(CopyArgs){.to = copy.tensors[i], .from = from->tensors[i]});
    return copy;
}

static int neighbour_of(Axis axis, bool after)
{
    return (axis.index + (after ? 1 : axis.size - 1)) % axis.size;
}

void pipeline_send(Exchange *exchange, const Mesh *mesh, Direction direction, const Boundary *boundary)
{
    for (int i = 0; i < boundary->count; i++)
        axis_send(exchange, mesh->pipeline, neighbour_of(mesh->pipeline, direction == FORWARD), boundary->tensors[i]);
}

void pipeline_receive(Exchange *exchange, const Mesh *mesh, Direction direction, const Boundary *boundary)
{
    for (int i = 0; i < boundary->count; i++)
        axis_receive(exchange, mesh->pipeline, neighbour_of(mesh->pipeline, direction == BACKWARD),
                     boundary->tensors[i]);
}

void pipeline_sum(const Mesh *mesh, Backend *backend, const int *stages, int stage_count, Tensor values, Tensor inbox)
{
    Axis axis = mesh->pipeline;
    bool collects = axis.index == stages[0];
    for (int i = 1; i < stage_count; i++) {
        Exchange *exchange = exchange_begin(mesh->transport, backend, CHANNEL_SHARED);
        if (collects)
            axis_receive(exchange, axis, stages[i], inbox);
        else if (axis.index == stages[i])
            axis_send(exchange, axis, stages[0], values);
        exchange_run(exchange);
        if (collects)
            kernel_add(backend, &(AddArgs){values, values, inbox});
    }
    Exchange *exchange = exchange_begin(mesh->transport, backend, CHANNEL_SHARED);
    for (int i = 1; collects && i < stage_count; i++)
        axis_send(exchange, axis, stages[i], values);
    if (!collects)
        axis_receive(exchange, axis, stages[0], values);
    exchange_run(exchange);
}
