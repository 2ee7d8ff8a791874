/* Data parallelism. Its ranks take different sequences of the batch. Every parameter is sharded by rows over the
 * replicas (data x context ranks): each sums the gradient of its own shard, updates that shard, and hands it to the
 * others. ZeRO-1 and FSDP both rest on these shards; see ShardMode in models/training/step/train_state.h. */
#pragma once

#include "parallel/collectives.h"

/* Returns this rank's part of a batch of `sequences`. */
static inline Range dp_local_sequences(const Mesh *mesh, int64_t sequences)
{
    return range_split(sequences, mesh->data.size, mesh->data.index);
}

/* Returns this rank's shard of a parameter of `rows`. */
static inline Range dp_shard_rows(const Mesh *mesh, int64_t rows)
{
    return axis_shard(mesh->replicas, mesh->replicas.index, rows);
}

/* Returns the shape with its rows rounded up to equal shards. */
static inline Tensor dp_padded_shape(const Mesh *mesh, Tensor unsharded)
{
    return tensor_slice_rows(unsharded, (Range){0, round_up(unsharded.rows, mesh->replicas.size)});
}

/* These allocate a whole parameter of this shape, or this rank's shard of it, followed by the collectives' padding. */
Tensor dp_alloc_unsharded(Arena *arena, const Mesh *mesh, Tensor shape);
Tensor dp_alloc_shard(Arena *arena, const Mesh *mesh, Tensor shape);

/* Returns the shape in which a reduce-scatter receives: [(replicas - 1) * shard rows, columns]. */
Tensor dp_receive_buffer_shape(const Mesh *mesh, Tensor unsharded);

/* Adds each contribution in `received` to the shard. In exact numerics they are integers, so order cannot matter. */
void dp_add_received(Backend *backend, Tensor shard, Tensor received);
