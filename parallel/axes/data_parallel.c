#include "parallel/axes/data_parallel.h"

Tensor dp_alloc_unsharded(Arena *arena, const Mesh *mesh, Tensor shape)
{
    return tensor_slice_rows(arena_alloc_tensor(arena, dp_padded_shape(mesh, shape)), (Range){0, shape.rows});
}

Tensor dp_alloc_shard(Arena *arena, const Mesh *mesh, Tensor shape)
{
    Tensor padded = tensor_slice_rows(shape, (Range){0, axis_shard_rows(mesh->replicas, shape.rows)});
    return tensor_slice_rows(arena_alloc_tensor(arena, padded), (Range){0, dp_shard_rows(mesh, shape.rows).count});
}

Tensor dp_receive_buffer_shape(const Mesh *mesh, Tensor whole)
{
    return tensor_shape(whole.dtype, (mesh->replicas.size - 1) * dp_shard_rows(mesh, whole.rows).count, whole.columns);
}

void dp_add_received(Backend *backend, Tensor shard, Tensor inbox)
{
    Tensor sum = tensor_flatten(shard);
    for (int64_t row = 0; row < inbox.rows; row += shard.rows)
        kernel_add(backend, &(AddArgs){sum, sum, tensor_flatten(tensor_slice_rows(inbox, (Range){row, shard.rows}))});
}
