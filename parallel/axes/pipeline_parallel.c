#include "parallel/axes/pipeline_parallel.h"

/* The last stage hands blocks to the others for as long as that shortens the longest stage. */
static int64_t last_stage_blocks(PipelineModel chain, int stages)
{
    int64_t blocks = chain.layer_count / stages;
    while (blocks > 1 &&
           (double)ceil_div(chain.layer_count - blocks + 1, stages - 1) < (double)blocks + chain.head_cost)
        blocks--;
    return blocks;
}

Range pp_stage_units(PipelineModel chain, int stages, int stage)
{
    if (stages == 1)
        return (Range){0, chain.unit_count};
    int64_t before_last = chain.layer_count - last_stage_blocks(chain, stages);
    if (stage == stages - 1)
        return (Range){chain.layer_units[before_last], chain.unit_count - chain.layer_units[before_last]};
    Range share = range_split(before_last, stages - 1, stage);
    int64_t first = stage == 0 ? 0 : chain.layer_units[share.first];
    return (Range){first, chain.layer_units[range_end(share)] - first};
}

HiddenStates hidden_states_alloc(Arena *arena, const HiddenStates *shapes)
{
    HiddenStates boundary = {.count = shapes->count};
    for (int i = 0; i < shapes->count; i++)
        boundary.tensors[i] = arena_alloc_tensor(arena, shapes->tensors[i]);
    return boundary;
}

HiddenStates hidden_states_clone(Backend *backend, Arena *arena, const HiddenStates *from)
{
    HiddenStates copy = hidden_states_alloc(arena, from);
    for (int i = 0; i < from->count; i++)
        kernel_copy(backend, &(CopyArgs){.to = copy.tensors[i], .from = from->tensors[i]});
    return copy;
}

static int neighbour_of(Axis axis, bool after)
{
    return (axis.index + (after ? 1 : axis.size - 1)) % axis.size;
}

void pp_send(Exchange *exchange, const Mesh *mesh, Direction direction, const HiddenStates *boundary)
{
    for (int i = 0; i < boundary->count; i++)
        axis_send(exchange, mesh->pipeline, neighbour_of(mesh->pipeline, direction == FORWARD), boundary->tensors[i]);
}

void pp_receive(Exchange *exchange, const Mesh *mesh, Direction direction, const HiddenStates *boundary)
{
    for (int i = 0; i < boundary->count; i++)
        axis_receive(exchange, mesh->pipeline, neighbour_of(mesh->pipeline, direction == BACKWARD),
                     boundary->tensors[i]);
}

void pp_all_reduce(const Mesh *mesh, Backend *backend, const int *stages, int stage_count, Tensor values, Tensor inbox)
{
    Axis axis = mesh->pipeline;
    bool collects = axis.index == stages[0];
    for (int i = 1; i < stage_count; i++) {
        Exchange *exchange = exchange_begin(mesh->transport, backend, CHANNEL_TIED_WEIGHTS);
        if (collects)
            axis_receive(exchange, axis, stages[i], inbox);
        else if (axis.index == stages[i])
            axis_send(exchange, axis, stages[0], values);
        exchange_run(exchange);
        if (collects)
            kernel_add(backend, &(AddArgs){values, values, inbox});
    }
    Exchange *exchange = exchange_begin(mesh->transport, backend, CHANNEL_TIED_WEIGHTS);
    for (int i = 1; collects && i < stage_count; i++)
        axis_send(exchange, axis, stages[i], values);
    if (!collects)
        axis_receive(exchange, axis, stages[0], values);
    exchange_run(exchange);
}
