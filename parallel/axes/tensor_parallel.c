/* The all-reduce and the all-gather of tensor parallelism. */
#include "parallel/axes/tensor_parallel.h"

Leaves tp_leaves(int64_t leaves, int ranks, int index)
{
    ASSERT(ranks <= leaves);
    Range subtree = {0, leaves};
    Range owners = {0, ranks};
    while (owners.count > 1) {
        bool is_left = range_contains(tree_left(owners), index);
        owners = is_left ? tree_left(owners) : tree_right(owners);
        subtree = is_left ? tree_left(subtree) : tree_right(subtree);
    }
    return (Leaves){leaves, subtree};
}

/* Two ranks swap everything, which moves no more than swapping halves twice and needs no all-gather. */
static bool swaps_everything(Axis axis)
{
    return axis.size == 2;
}

/* Returns the elements that the rank at `index` reduces. */
static Tensor chunk_of(Axis axis, int index, Tensor values)
{
    if (swaps_everything(axis))
        return values;
    return tensor_slice_columns(values, range_split(values.columns, axis.size, index));
}

static bool uses_nccl_all_reduce(const Mesh *mesh)
{
    return mesh->tensor.communicator && mesh->sums_in_any_order;
}

static Exchange *nccl_all_reduce_prepare(const Mesh *mesh, Backend *backend, Tensor values, Reduction reduction)
{
    Exchange *exchange = exchange_begin(mesh->transport, backend, CHANNEL_TENSOR);
    axis_nccl_all_reduce(exchange, mesh->tensor, values, reduction);
    return exchange;
}

TpAllReduce tp_all_reduce_start(const Mesh *mesh, Backend *backend, Arena *arena, Tensor values, Reduction reduction)
{
    Axis axis = mesh->tensor;
    TpAllReduce state = {
        .mesh = mesh,
        .backend = backend,
        .arena = arena,
        .arena_used = arena->used,
        .values = tensor_flatten(values),
        .reduction = reduction,
    };
    if (axis.size == 1)
        return state;
    if (uses_nccl_all_reduce(mesh)) {
        state.handle = exchange_start(nccl_all_reduce_prepare(mesh, backend, values, reduction));
        return state;
    }

    /* Each rank receives every rank's partial sums of its own chunk. */
    Tensor own = chunk_of(axis, axis.index, state.values);
    state.partials = arena_alloc_tensor(arena, tensor_shape(own.dtype, axis.size, own.columns));
    Exchange *exchange = exchange_begin(mesh->transport, backend, CHANNEL_TENSOR);
    for (int peer = 0; peer < axis.size; peer++) {
        if (peer == axis.index)
            continue;
        axis_receive(exchange, axis, peer, tensor_slice_rows(state.partials, (Range){peer, 1}));
        axis_send(exchange, axis, peer, chunk_of(axis, peer, state.values));
    }
    state.handle = exchange_start(exchange);
    kernel_copy(backend, &(CopyArgs){.to = tensor_slice_rows(state.partials, (Range){axis.index, 1}), .from = own});
    return state;
}

void tp_all_reduce_finish(TpAllReduce *state)
{
    Axis axis = state->mesh->tensor;
    state->arena->used = state->arena_used;
    exchange_wait(&state->handle);
    if (axis.size == 1 || uses_nccl_all_reduce(state->mesh))
        return;
    Tensor own = chunk_of(axis, axis.index, state->values);
    kernel_tree_reduce(state->backend, &(TreeReduceArgs){own, state->partials, state->reduction});
    if (swaps_everything(axis))
        return;

    /* The reduced chunks are all-gathered. */
    Exchange *exchange = exchange_begin(state->mesh->transport, state->backend, CHANNEL_TENSOR);
    for (int peer = 0; peer < axis.size; peer++) {
        if (peer == axis.index)
            continue;
        axis_receive(exchange, axis, peer, chunk_of(axis, peer, state->values));
        axis_send(exchange, axis, peer, own);
    }
    exchange_run(exchange);
}

void tp_all_reduce(const Mesh *mesh, Backend *backend, Arena *arena, Tensor values, Reduction reduction)
{
    if (uses_nccl_all_reduce(mesh)) {
        exchange_run(nccl_all_reduce_prepare(mesh, backend, values, reduction));
        return;
    }
    TpAllReduce state = tp_all_reduce_start(mesh, backend, arena, values, reduction);
    tp_all_reduce_finish(&state);
}

/* An all-gather needs equal parts, so each rank's columns travel in a slot as wide as the widest rank's. */
void tp_all_gather_columns(const Mesh *mesh, Backend *backend, Arena *arena, int64_t leaves, Tensor gathered,
                           Tensor local)
{
    Axis axis = mesh->tensor;
    int64_t arena_used = arena->used;
    Range columns[MAX_LEAVES] = {0};
    int64_t widest = 0;
    for (int peer = 0; peer < axis.size; peer++) {
        columns[peer] = leaves_range(tp_leaves(leaves, axis.size, peer), gathered.columns);
        widest = max_i64(widest, columns[peer].count);
    }

    Tensor slots = arena_alloc_tensor(arena, tensor_shape(local.dtype, axis.size * local.rows, widest));
    Tensor own_slot = tensor_slice_rows(slots, (Range){axis.index * local.rows, local.rows});
    kernel_copy(backend, &(CopyArgs){.to = tensor_slice_columns(own_slot, (Range){0, local.columns}), .from = local});
    Exchange *exchange = exchange_begin(mesh->transport, backend, CHANNEL_TENSOR);
    axis_all_gather(exchange, axis, slots, own_slot);
    exchange_run(exchange);

    for (int peer = 0; peer < axis.size; peer++) {
        Tensor slot = tensor_slice_rows(slots, (Range){peer * local.rows, local.rows});
        kernel_copy(backend, &(CopyArgs){.to = tensor_slice_columns(gathered, columns[peer]),
                                         .from = tensor_slice_columns(slot, (Range){0, columns[peer].count})});
    }
    arena->used = arena_used;
}
