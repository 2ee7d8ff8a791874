/* Divides a model into pipeline stages, and moves hidden states and tied gradients between them. */
#include "parallel/axes/pipeline_parallel.h"

/* The last stage hands layers to the others for as long as that shortens the longest stage. */
static int64_t last_stage_layers(PipelineModel model, int stage_count)
{
    int64_t layers = model.layer_count / stage_count;
    while (layers > 1) {
        int64_t longest_other_then = ceil_div(model.layer_count - (layers - 1), stage_count - 1);
        if ((double)longest_other_then >= (double)layers + model.head_cost)
            break;
        layers--;
    }
    return layers;
}

Range pp_stage_units(PipelineModel model, int stage_count, int stage)
{
    if (stage_count == 1)
        return (Range){0, model.unit_count};
    int64_t layers_before_last = model.layer_count - last_stage_layers(model, stage_count);
    if (stage == stage_count - 1) {
        int64_t first = model.layer_units[layers_before_last];
        return (Range){first, model.unit_count - first};
    }
    Range layers = range_split(layers_before_last, stage_count - 1, stage);
    int64_t first = stage == 0 ? 0 : model.layer_units[layers.first];
    return (Range){first, model.layer_units[range_end(layers)] - first};
}

HiddenStates hidden_states_alloc(Arena *arena, const HiddenStates *shapes)
{
    HiddenStates states = {.count = shapes->count};
    for (int i = 0; i < shapes->count; i++)
        states.tensors[i] = arena_alloc_tensor(arena, shapes->tensors[i]);
    return states;
}

HiddenStates hidden_states_clone(Backend *backend, Arena *arena, const HiddenStates *from)
{
    HiddenStates copy = hidden_states_alloc(arena, from);
    for (int i = 0; i < from->count; i++)
        kernel_copy(backend, &(CopyArgs){.to = copy.tensors[i], .from = from->tensors[i]});
    return copy;
}

static int next_index(Axis axis)
{
    return (axis.index + 1) % axis.size;
}

static int previous_index(Axis axis)
{
    return (axis.index + axis.size - 1) % axis.size;
}

void pp_send(Exchange *exchange, const Mesh *mesh, Direction direction, const HiddenStates *states)
{
    int peer = direction == FORWARD ? next_index(mesh->pipeline) : previous_index(mesh->pipeline);
    for (int i = 0; i < states->count; i++)
        axis_send(exchange, mesh->pipeline, peer, states->tensors[i]);
}

void pp_receive(Exchange *exchange, const Mesh *mesh, Direction direction, const HiddenStates *states)
{
    int peer = direction == FORWARD ? previous_index(mesh->pipeline) : next_index(mesh->pipeline);
    for (int i = 0; i < states->count; i++)
        axis_receive(exchange, mesh->pipeline, peer, states->tensors[i]);
}

/* The first of the ranks adds the others' values in order, and sends the sum back. */
void pp_all_reduce(const Mesh *mesh, Backend *backend, const int *ranks, int rank_count, Tensor values,
                   Tensor receive_buffer)
{
    Axis axis = mesh->pipeline;
    int root = ranks[0];
    if (axis.index != root) {
        Exchange *send = exchange_begin(mesh->transport, backend, CHANNEL_TIED_WEIGHTS);
        axis_send(send, axis, root, values);
        exchange_run(send);
        Exchange *receive = exchange_begin(mesh->transport, backend, CHANNEL_TIED_WEIGHTS);
        axis_receive(receive, axis, root, values);
        exchange_run(receive);
        return;
    }
    for (int i = 1; i < rank_count; i++) {
        Exchange *receive = exchange_begin(mesh->transport, backend, CHANNEL_TIED_WEIGHTS);
        axis_receive(receive, axis, ranks[i], receive_buffer);
        exchange_run(receive);
        kernel_add(backend, &(AddArgs){values, values, receive_buffer});
    }
    Exchange *send = exchange_begin(mesh->transport, backend, CHANNEL_TIED_WEIGHTS);
    for (int i = 1; i < rank_count; i++)
        axis_send(send, axis, ranks[i], values);
    exchange_run(send);
}
