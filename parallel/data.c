#include "parallel/data.h"

Tensor data_take_whole(Arena *arena, const Mesh *mesh, Tensor shape)
{
    return tensor_rows(arena_tensor(arena, data_padded_shape(mesh, shape)), (Range){0, shape.rows});
}

Tensor data_take_shard(Arena *arena, const Mesh *mesh, Tensor shape)
{
    Tensor padded = tensor_rows(shape, (Range){0, axis_shard_rows(mesh->replicas, shape.rows)});
    return tensor_rows(arena_tensor(arena, padded), (Range){0, data_shard(mesh, shape.rows).count});
}

Tensor data_inbox_shape(const Mesh *mesh, Tensor whole)
{
    return tensor_shape(whole.dtype, (mesh->replicas.size - 1) * data_shard(mesh, whole.rows).count, whole.columns);
}

void data_inbox_add(Backend *backend, Tensor shard, Tensor inbox)
{
    Tensor sum = tensor_flatten(shard);
    for (int64_t row = 0; row < inbox.rows; row += shard.rows)
        kernel_add(backend, &(AddArgs){sum, sum, tensor_flatten(tensor_rows(inbox, (Range){row, shard.rows}))});
}
