#include "parallel/axes/context_parallel.h"

Range cp_positions(Axis context, int index, int64_t length)
{
    Range blocks = range_split(ceil_div(length, GRADIENT_BLOCK_ROWS), context.size, index);
    return range_chunk(length, min_i64(blocks.first * GRADIENT_BLOCK_ROWS, length), blocks.count * GRADIENT_BLOCK_ROWS);
}

Leaves cp_leaves(Axis context, int index, Leaves leaves)
{
    Range share = range_split(leaves.owned.count, context.size, index);
    return (Leaves){leaves.total, {leaves.owned.first + share.first, share.count}};
}

/* A parcel is this rank's positions of one peer's heads, laid out densely as that peer holds them. */
static PartitionedAxis parcel_columns(Axis axis, int peer, const CpAllToAll *trade)
{
    PartitionedAxis columns = trade->columns;
    columns.leaves = cp_leaves(axis, peer, columns.leaves);
    return columns;
}

static Tensor parcel_take(Arena *arena, Axis axis, int peer, const CpAllToAll *trade)
{
    PartitionedAxis columns = parcel_columns(axis, peer, trade);
    return arena_alloc_tensor(
        arena, tensor_shape_like(trade->by_position, trade->by_head.dtype, partitioned_axis_local_size(&columns)));
}

static void copy_either_way(Backend *backend, Tensor by_position, Tensor by_head, bool for_heads)
{
    kernel_copy(backend,
                &(CopyArgs){.to = for_heads ? by_head : by_position, .from = for_heads ? by_position : by_head});
}

/* Packs or unpacks. */
static void parcel_copy(Backend *backend, Axis axis, int peer, const CpAllToAll *trade, Tensor parcel, bool for_heads)
{
    PartitionedAxis columns = parcel_columns(axis, peer, trade);
    for (int part = 0; part < columns.parts; part++) {
        Range packed = partitioned_axis_part(&columns, part);
        Range held = {partitioned_axis_leaf(&trade->columns, part, columns.leaves.owned.first).first, packed.count};
        copy_either_way(backend, tensor_slice_columns(trade->by_position, held), tensor_slice_columns(parcel, packed),
                        for_heads);
    }
}

/* A message for each sequence lands in its place, and so `by_head` needs no packing. */
static void parcels_exchange(const Mesh *mesh, Backend *backend, const CpAllToAll *trade, const Tensor *parcels,
                             bool for_heads)
{
    Axis axis = mesh->context;
    int64_t length = trade->by_head.length;
    int64_t own = cp_positions(axis, axis.index, length).count;
    Exchange *exchange = exchange_begin(mesh->transport, backend, CHANNEL_CONTEXT);
    for (int64_t sequence = 0; sequence < trade->by_head.rows / length; sequence++) {
        for (int peer = 0; peer < axis.size; peer++) {
            Range theirs = cp_positions(axis, peer, length);
            Tensor parcel = tensor_slice_rows(parcels[peer], (Range){sequence * own, own});
            Tensor rows = tensor_slice_rows(trade->by_head, (Range){sequence * length + theirs.first, theirs.count});
            if (peer == axis.index) {
                copy_either_way(backend, parcel, rows, for_heads);
                continue;
            }
            axis_receive(exchange, axis, peer, for_heads ? rows : parcel);
            axis_send(exchange, axis, peer, for_heads ? parcel : rows);
        }
    }
    exchange_run(exchange);
}

static void trade_run(const Mesh *mesh, Backend *backend, Arena *arena, const CpAllToAll *trade, bool for_heads)
{
    Axis axis = mesh->context;
    int64_t used = arena->used;
    Tensor parcels[MAX_LEAVES] = {0};
    for (int peer = 0; peer < axis.size; peer++) {
        parcels[peer] = parcel_take(arena, axis, peer, trade);
        if (for_heads)
            parcel_copy(backend, axis, peer, trade, parcels[peer], true);
    }
    parcels_exchange(mesh, backend, trade, parcels, for_heads);
    for (int peer = 0; !for_heads && peer < axis.size; peer++)
        parcel_copy(backend, axis, peer, trade, parcels[peer], false);
    arena->used = used;
}

void cp_all_to_all_to_heads(const Mesh *mesh, Backend *backend, Arena *arena, const CpAllToAll *trade)
{
    trade_run(mesh, backend, arena, trade, true);
}

void cp_all_to_all_to_positions(const Mesh *mesh, Backend *backend, Arena *arena, const CpAllToAll *trade)
{
    trade_run(mesh, backend, arena, trade, false);
}
