/* Messages and collectives along one axis of a mesh. */
#include "parallel/mesh.h"

void axis_send(Exchange *exchange, Axis axis, int index, Tensor tensor)
{
    if (axis.traffic)
        *axis.traffic = (Traffic){axis.traffic->messages + 1, axis.traffic->bytes + (double)tensor_bytes(tensor)};
    if (axis.communicator)
        exchange_add_transfer(exchange, axis.communicator, (Transfer){TRANSFER_SEND, index, tensor});
    else
        exchange_send(exchange, axis_rank(axis, index), tensor.data, tensor_bytes(tensor));
}

void axis_receive(Exchange *exchange, Axis axis, int index, Tensor tensor)
{
    if (axis.communicator)
        exchange_add_transfer(exchange, axis.communicator, (Transfer){TRANSFER_RECEIVE, index, tensor});
    else
        exchange_receive(exchange, axis_rank(axis, index), tensor.data, tensor_bytes(tensor));
}

static void totals_pass(const Mesh *mesh, Backend *backend, Axis axis, int index, Tensor tensor,
                        void (*direction)(Exchange *, Axis, int, Tensor))
{
    Exchange *exchange = exchange_begin(mesh->transport, backend, CHANNEL_TOTALS);
    direction(exchange, axis, index, tensor);
    exchange_run(exchange);
}

void axis_nccl_all_reduce(Exchange *exchange, Axis axis, Tensor values, Reduction reduction)
{
    TransferKind kind = reduction == REDUCE_MAX ? TRANSFER_ALL_REDUCE_MAX : TRANSFER_ALL_REDUCE_SUM;
    exchange_add_transfer(exchange, axis.communicator, (Transfer){.kind = kind, .values = values});
}

/* Each rank starts with its neighbour, so that no rank is everyone's first stop. */
static int peer_at(Axis axis, int distance)
{
    return (axis.index + distance) % axis.size;
}

static Tensor shard_of(Axis axis, int index, Tensor whole)
{
    return tensor_slice_rows(whole, axis_shard(axis, index, whole.rows));
}

static Tensor padded_shard_of(Axis axis, Tensor whole)
{
    int64_t rows = axis_shard_rows(axis, whole.rows);
    return tensor_slice_rows(whole, (Range){axis.index * rows, rows});
}

void axis_all_gather(Exchange *exchange, Axis axis, Tensor whole, Tensor shard)
{
    if (axis.communicator) {
        bool in_place = shard.data == shard_of(axis, axis.index, whole).data;
        Tensor padded = padded_shard_of(axis, whole);
        padded.data = in_place ? padded.data : shard.data;
        exchange_add_transfer(exchange, axis.communicator,
                              (Transfer){.kind = TRANSFER_ALL_GATHER, .values = padded, .whole = whole});
        return;
    }
    for (int distance = 1; distance < axis.size; distance++) {
        int peer = peer_at(axis, distance);
        axis_receive(exchange, axis, peer, shard_of(axis, peer, whole));
        axis_send(exchange, axis, peer, shard);
    }
}

Tensor axis_reduce_scatter(Exchange *exchange, Axis axis, Tensor whole, Tensor inbox)
{
    if (axis.communicator) {
        exchange_add_transfer(
            exchange, axis.communicator,
            (Transfer){.kind = TRANSFER_REDUCE_SCATTER, .values = padded_shard_of(axis, whole), .whole = whole});
        return tensor_slice_rows(inbox, (Range){0, 0});
    }
    int64_t rows = axis_shard(axis, axis.index, whole.rows).count;
    for (int distance = 1; distance < axis.size; distance++) {
        int peer = peer_at(axis, distance);
        axis_receive(exchange, axis, peer, tensor_slice_rows(inbox, (Range){(distance - 1) * rows, rows}));
        axis_send(exchange, axis, peer, shard_of(axis, peer, whole));
    }
    return inbox;
}

/* Without a link, up a binomial tree and down again. */
void axis_all_reduce(const Mesh *mesh, Backend *backend, Axis axis, Tensor integers, Tensor inbox)
{
    if (axis.communicator) {
        Exchange *exchange = exchange_begin(mesh->transport, backend, CHANNEL_TOTALS);
        axis_nccl_all_reduce(exchange, axis, integers, REDUCE_SUM);
        exchange_run(exchange);
        return;
    }
    int reach = 1;
    for (; reach < axis.size && !(axis.index & reach); reach *= 2) {
        if (axis.index + reach < axis.size) {
            totals_pass(mesh, backend, axis, axis.index + reach, inbox, axis_receive);
            kernel_add(backend, &(AddArgs){integers, integers, inbox});
        }
    }
    if (axis.index) {
        totals_pass(mesh, backend, axis, axis.index - reach, integers, axis_send);
        totals_pass(mesh, backend, axis, axis.index - reach, integers, axis_receive);
    }
    for (reach /= 2; reach > 0; reach /= 2)
        if (axis.index + reach < axis.size)
            totals_pass(mesh, backend, axis, axis.index + reach, integers, axis_send);
}

void mesh_all_reduce(const Mesh *mesh, Backend *backend, Tensor integers, Tensor inbox)
{
    axis_all_reduce(mesh, backend, mesh->tensor, integers, inbox);
    axis_all_reduce(mesh, backend, mesh->replicas, integers, inbox);
    axis_all_reduce(mesh, backend, mesh->pipeline, integers, inbox);
}
