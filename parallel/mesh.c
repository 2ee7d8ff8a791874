#include "parallel/mesh.h"

static Axis axis_create(int rank, int64_t size, int64_t stride)
{
    int index = (int)(rank / stride % size);
    return (Axis){.size = (int)size, .index = index, .first_rank = rank - index * (int)stride, .stride = (int)stride};
}

Mesh mesh_create(MeshShape shape, int rank, Transport *transport)
{
    ASSERT(rank < mesh_shape_ranks(shape));
    return (Mesh){
        .transport = transport,
        .tensor = axis_create(rank, shape.tensor, 1),
        .data = axis_create(rank, shape.data, shape.tensor),
        .pipeline = axis_create(rank, shape.pipeline, shape.tensor * shape.data),
    };
}

void axis_send(Exchange *exchange, Axis axis, int index, Tensor tensor)
{
    exchange_send(exchange, axis_rank(axis, index), tensor.data, tensor_bytes(tensor));
}

void axis_receive(Exchange *exchange, Axis axis, int index, Tensor tensor)
{
    exchange_receive(exchange, axis_rank(axis, index), tensor.data, tensor_bytes(tensor));
}
