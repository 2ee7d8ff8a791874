#include "parallel/communicators.h"

/* NCCL 2.28 on NVLink: the rings and trees of a communicator, and the buffers for one peer's sends and receives. */
#define COMMUNICATOR_BYTES GIB
#define PEER_BYTES (460 * MIB)

/* It is the same from the peer's side. Replicas use collectives alone. */
static bool axis_sends_to(const Mesh *mesh, const Axis *axis, int peer)
{
    if (peer == axis->index || axis == &mesh->replicas)
        return false;
    if (axis != &mesh->pipeline)
        return axis == &mesh->context || !mesh->sums_in_any_order;
    int distance = peer > axis->index ? peer - axis->index : axis->index - peer;
    bool closes_the_ring = mesh->virtual_stages > 1 && distance == axis->size - 1;
    return distance == 1 || closes_the_ring || (mesh->has_tied_weights_with && mesh->has_tied_weights_with[peer]);
}

int64_t communicators_planned_bytes(const Mesh *mesh)
{
    const Axis *axes[] = {&mesh->tensor, &mesh->context, &mesh->replicas, &mesh->pipeline};
    int64_t bytes = 0;
    for (int i = 0; i < COUNT_OF(axes); i++) {
        bytes += axes[i]->size > 1 ? COMMUNICATOR_BYTES : 0;
        for (int peer = 0; peer < axes[i]->size; peer++)
            bytes += axis_sends_to(mesh, axes[i], peer) ? PEER_BYTES : 0;
    }
    return bytes;
}

typedef struct {
    Transport *transport;
    Communicator *link;
} Connection;

static void connection_close(void *object)
{
    Connection *connection = object;
    transport_drain(connection->transport);
    Exchange *watch = transport_watch_begin(connection->transport);
    connection->link->close(connection->link);
    transport_watch_end(watch);
}

static bool axis_open(Pool *pool, const World *world, Backend *backend, Axis *axis, Error *error)
{
    CommunicatorConfig seat = {.size = axis->size, .rank = axis->index};
    if (!world_all_ok(world, axis->index > 0 || backend->communicator_id_create(backend, &seat.id, error), error))
        return false;
    Exchange *exchange = exchange_begin(world->transport, NULL, CHANNEL_HOST);
    for (int peer = 1; axis->index == 0 && peer < axis->size; peer++)
        exchange_send(exchange, axis_rank(*axis, peer), &seat.id, sizeof seat.id);
    if (axis->index > 0)
        exchange_receive(exchange, axis->first_rank, &seat.id, sizeof seat.id);
    exchange_run(exchange);

    Exchange *watch = transport_watch_begin(world->transport);
    axis->communicator = backend->communicator_open(backend, &seat);
    transport_watch_end(watch);
    Connection *connection = POOL_NEW(pool, Connection, 1);
    *connection = (Connection){world->transport, axis->communicator};
    pool_defer(pool, connection_close, connection);
    return true;
}

/* One word to and from each peer, in scratch memory, and one all-reduce. */
static void axis_warm_up(const Mesh *mesh, Backend *backend, const Axis *axis)
{
    Tensor words = tensor_shape(DTYPE_I64, axis->size, 1);
    words.data = backend->scratch;
    Tensor own = tensor_slice_rows(words, (Range){axis->index, 1});
    kernel_clear(backend, &(ClearArgs){words});
    Exchange *exchange = exchange_begin(mesh->transport, backend, CHANNEL_NCCL_SETUP);
    for (int peer = 0; peer < axis->size; peer++) {
        if (!axis_sends_to(mesh, axis, peer))
            continue;
        axis_receive(exchange, *axis, peer, tensor_slice_rows(words, (Range){peer, 1}));
        axis_send(exchange, *axis, peer, own);
    }
    exchange_run(exchange);
    axis_all_reduce(mesh, backend, *axis, own, own);
    backend_synchronize(backend, STREAM_COMPUTE);
}

bool communicators_open(Pool *pool, const World *world, Backend *backend, Mesh *mesh, Error *error)
{
    if (!world->uses_nccl)
        return true;
    Axis *axes[] = {&mesh->tensor, &mesh->context, &mesh->replicas, &mesh->pipeline};
    int64_t before = backend->memory_free(backend);
    for (int i = 0; i < COUNT_OF(axes); i++) {
        if (axes[i]->size == 1)
            continue;
        if (!axis_open(pool, world, backend, axes[i], error))
            return false;
        axis_warm_up(mesh, backend, axes[i]);
    }
    mesh->connected = true;
    mesh->communicator_bytes = max_i64(0, before - backend->memory_free(backend));
    return true;
}
