/* The data axis. Its ranks take different sequences. Each of them, and of their context ranks, looks after one shard, a
 * range of rows, of every parameter: it sums that shard's gradient, updates it, and hands it to the others. */
#pragma once

#include "parallel/mesh.h"

static inline Range dp_local_sequences(const Mesh *mesh, int64_t sequences)
{
    return range_split(sequences, mesh->data.size, mesh->data.index);
}

static inline Range dp_shard_rows(const Mesh *mesh, int64_t rows)
{
    return axis_shard(mesh->replicas, mesh->replicas.index, rows);
}

static inline Tensor dp_padded_shape(const Mesh *mesh, Tensor whole)
{
    return tensor_slice_rows(whole, (Range){0, round_up(whole.rows, mesh->replicas.size)});
}

/* Memory for a whole parameter of this shape, or for this rank's shard of it, with the padding of collectives behind
 * it. */
Tensor dp_alloc_unsharded(Arena *arena, const Mesh *mesh, Tensor shape);
Tensor dp_alloc_shard(Arena *arena, const Mesh *mesh, Tensor shape);

/* Where the other ranks' contributions to this rank's shard of `whole` arrive, one after another. */
Tensor dp_receive_buffer_shape(const Mesh *mesh, Tensor whole);

/* Adds what has arrived to the shard. In exact numerics these are integers, so their order cannot matter. */
void dp_add_received(Backend *backend, Tensor shard, Tensor inbox);
