#include "parallel/data.h"

/* Each rank starts with its neighbour, so that no rank is everyone's first stop. */
static int peer_at(Axis axis, int distance)
{
    return (axis.index + distance) % axis.size;
}

static Tensor peer_rows(Axis axis, int peer, Tensor whole)
{
    return tensor_rows(whole, range_share(whole.rows, axis.size, peer));
}

void data_gather(Exchange *exchange, const Mesh *mesh, Tensor whole, Tensor shard)
{
    for (int distance = 1; distance < mesh->data.size; distance++) {
        int peer = peer_at(mesh->data, distance);
        axis_receive(exchange, mesh->data, peer, peer_rows(mesh->data, peer, whole));
        axis_send(exchange, mesh->data, peer, shard);
    }
}

Tensor data_inbox_shape(const Mesh *mesh, Tensor whole)
{
    return tensor_shape(whole.dtype, (mesh->data.size - 1) * data_share(mesh, whole.rows).count, whole.columns);
}

void data_scatter(Exchange *exchange, const Mesh *mesh, Tensor whole, Tensor inbox)
{
    int64_t rows = data_share(mesh, whole.rows).count;
    for (int distance = 1; distance < mesh->data.size; distance++) {
        int peer = peer_at(mesh->data, distance);
        axis_receive(exchange, mesh->data, peer, tensor_rows(inbox, (Range){(distance - 1) * rows, rows}));
        axis_send(exchange, mesh->data, peer, peer_rows(mesh->data, peer, whole));
    }
}

void data_inbox_add(Backend *backend, Tensor shard, Tensor inbox)
{
    Tensor sum = tensor_flatten(shard);
    for (int64_t row = 0; row < inbox.rows; row += shard.rows)
        kernel_add(backend, &(AddArgs){sum, sum, tensor_flatten(tensor_rows(inbox, (Range){row, shard.rows}))});
}
