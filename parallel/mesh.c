/* Maps a world rank to its index on each axis of the device mesh. */
#include "parallel/mesh.h"

static Axis axis_create(int rank, int64_t size, int64_t stride)
{
    int index = (int)(rank / stride % size);
    return (Axis){.size = (int)size, .index = index, .first_rank = rank - index * (int)stride, .stride = (int)stride};
}

MeshShape mesh_shape_with_defaults(MeshShape shape)
{
    return (MeshShape){
        .data = max_i64(1, shape.data),
        .tensor = max_i64(1, shape.tensor),
        .pipeline = max_i64(1, shape.pipeline),
        .context = max_i64(1, shape.context),
        .replicate = max_i64(1, shape.replicate),
        .expert = max_i64(1, shape.expert),
        .sequence = shape.sequence == TOGGLE_AUTO ? TOGGLE_OFF : shape.sequence,
        .virtual_stages = max_i64(1, shape.virtual_stages),
        .split = shape.split == LAYER_SPLIT_AUTO ? LAYER_SPLIT_EVEN : shape.split,
    };
}

int64_t mesh_shape_world_size(MeshShape shape)
{
    shape = mesh_shape_with_defaults(shape);
    return shape.data * shape.tensor * shape.pipeline * shape.context;
}

int64_t mesh_shape_shard_ranks(MeshShape shape)
{
    shape = mesh_shape_with_defaults(shape);
    return shape.data / shape.replicate * shape.context;
}

Mesh mesh_create(MeshShape shape, int rank, Transport *transport)
{
    shape = mesh_shape_with_defaults(shape);
    ASSERT(rank < mesh_shape_world_size(shape) && (shape.virtual_stages == 1 || shape.pipeline > 1));
    int64_t shards = mesh_shape_shard_ranks(shape);
    ASSERT(shape.data % shape.replicate == 0 && shards % shape.expert == 0);
    int64_t expert_shards = shape.expert > 1 ? shards / shape.expert : 1;
    return (Mesh){
        .transport = transport,
        .tensor = axis_create(rank, shape.tensor, 1),
        .context = axis_create(rank, shape.context, shape.tensor),
        .data = axis_create(rank, shape.data, shape.tensor * shape.context),
        .shards = {[DENSE_WEIGHTS] = axis_create(rank, shards, shape.tensor),
                   [EXPERT_WEIGHTS] = axis_create(rank, expert_shards, shape.tensor * shape.expert)},
        .replicate = axis_create(rank, shape.replicate, shape.tensor * shards),
        .expert = axis_create(rank, shape.expert, shape.tensor),
        .sequence_parallel = shape.sequence == TOGGLE_ON && shape.tensor > 1,
        .pipeline = axis_create(rank, shape.pipeline, shape.tensor * shape.context * shape.data),
        .virtual_stages = (int)shape.virtual_stages,
        .split = shape.split,
    };
}

Mesh mesh_reverse_pipeline(Mesh mesh)
{
    Axis axis = mesh.pipeline;
    mesh.pipeline = (Axis){
        .size = axis.size,
        .index = axis.size - 1 - axis.index,
        .first_rank = axis_rank(axis, axis.size - 1),
        .stride = -axis.stride,
    };
    return mesh;
}

Mesh mesh_context_as_data(Mesh mesh)
{
    if (mesh.context.size == 1)
        return mesh;
    int rank = axis_rank(mesh.context, mesh.context.index);
    mesh.data = axis_create(rank, (int64_t)mesh.data.size * mesh.context.size, mesh.context.stride);
    mesh.context = axis_create(rank, 1, mesh.context.stride);
    return mesh;
}
