/* Allocates the shards of data parallelism, and finishes their reduce-scatter. */
#include "parallel/axes/data_parallel.h"

Tensor dp_alloc_unsharded(Arena *arena, const Mesh *mesh, Tensor shape)
{
    Tensor padded = arena_alloc_tensor(arena, dp_padded_shape(mesh, shape));
    return tensor_slice_rows(padded, (Range){0, shape.rows});
}

Tensor dp_alloc_shard(Arena *arena, const Mesh *mesh, Tensor shape)
{
    Range padded_rows = {0, axis_shard_rows(mesh->replicas, shape.rows)};
    Tensor padded = arena_alloc_tensor(arena, tensor_slice_rows(shape, padded_rows));
    return tensor_slice_rows(padded, (Range){0, dp_shard_rows(mesh, shape.rows).count});
}

Tensor dp_receive_buffer_shape(const Mesh *mesh, Tensor unsharded)
{
    int64_t rows = (mesh->replicas.size - 1) * dp_shard_rows(mesh, unsharded.rows).count;
    return tensor_shape(unsharded.dtype, rows, unsharded.columns);
}

void dp_add_received(Backend *backend, Tensor shard, Tensor received)
{
    Tensor sum = tensor_flatten(shard);
    for (int64_t row = 0; row < received.rows; row += shard.rows) {
        Tensor contribution = tensor_flatten(tensor_slice_rows(received, (Range){row, shard.rows}));
        kernel_add(backend, &(AddArgs){sum, sum, contribution});
    }
}
