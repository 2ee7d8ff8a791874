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

/* A link's own collectives cross between hosts far less often than messages between all pairs, but need equal shards.
 */
static bool link_takes_all(Axis axis, Tensor whole)
{
    return axis.link && whole.rows % axis.size == 0;
}

void data_gather(Exchange *exchange, const Mesh *mesh, Tensor whole, Tensor shard)
{
    if (link_takes_all(mesh->replicas, whole)) {
        exchange_transfer(exchange, mesh->replicas.link, (Transfer){TRANSFER_GATHER, .values = shard, .whole = whole});
        return;
    }
    for (int distance = 1; distance < mesh->replicas.size; distance++) {
        int peer = peer_at(mesh->replicas, distance);
        axis_receive(exchange, mesh->replicas, peer, peer_rows(mesh->replicas, peer, whole));
        axis_send(exchange, mesh->replicas, peer, shard);
    }
}

Tensor data_inbox_shape(const Mesh *mesh, Tensor whole)
{
    return tensor_shape(whole.dtype, (mesh->replicas.size - 1) * data_shard(mesh, whole.rows).count, whole.columns);
}

Tensor data_scatter(Exchange *exchange, const Mesh *mesh, Tensor whole, Tensor inbox)
{
    if (link_takes_all(mesh->replicas, whole)) {
        Tensor own = peer_rows(mesh->replicas, mesh->replicas.index, whole);
        exchange_transfer(exchange, mesh->replicas.link,
                          (Transfer){TRANSFER_SCATTER_SUM, .values = own, .whole = whole});
        return tensor_rows(inbox, (Range){0, 0});
    }
    int64_t rows = data_shard(mesh, whole.rows).count;
    for (int distance = 1; distance < mesh->replicas.size; distance++) {
        int peer = peer_at(mesh->replicas, distance);
        axis_receive(exchange, mesh->replicas, peer, tensor_rows(inbox, (Range){(distance - 1) * rows, rows}));
        axis_send(exchange, mesh->replicas, peer, peer_rows(mesh->replicas, peer, whole));
    }
    return inbox;
}

void data_inbox_add(Backend *backend, Tensor shard, Tensor inbox)
{
    Tensor sum = tensor_flatten(shard);
    for (int64_t row = 0; row < inbox.rows; row += shard.rows)
        kernel_add(backend, &(AddArgs){sum, sum, tensor_flatten(tensor_rows(inbox, (Range){row, shard.rows}))});
}
