#include "parallel/mesh.h"

static Axis axis_create(int rank, int64_t size, int64_t stride)
{
    int index = (int)(rank / stride % size);
    return (Axis){.size = (int)size, .index = index, .first_rank = rank - index * (int)stride, .stride = (int)stride};
}

MeshShape mesh_shape_filled(MeshShape shape)
{
    return (MeshShape){max_i64(1, shape.data),    max_i64(1, shape.tensor), max_i64(1, shape.pipeline),
                       max_i64(1, shape.context), max_i64(1, shape.laps),   shape.split ? shape.split : SPLIT_EVEN};
}

int64_t mesh_shape_ranks(MeshShape shape)
{
    shape = mesh_shape_filled(shape);
    return shape.data * shape.tensor * shape.pipeline * shape.context;
}

Mesh mesh_create(MeshShape shape, int rank, Transport *transport)
{
    shape = mesh_shape_filled(shape);
    ASSERT(rank < mesh_shape_ranks(shape) && (shape.laps == 1 || shape.pipeline > 1));
    return (Mesh){
        .transport = transport,
        .tensor = axis_create(rank, shape.tensor, 1),
        .context = axis_create(rank, shape.context, shape.tensor),
        .data = axis_create(rank, shape.data, shape.tensor * shape.context),
        .replicas = axis_create(rank, shape.data * shape.context, shape.tensor),
        .pipeline = axis_create(rank, shape.pipeline, shape.tensor * shape.context * shape.data),
        .laps = (int)shape.laps,
        .split = shape.split,
    };
}

Mesh mesh_reversed(Mesh mesh)
{
    Axis axis = mesh.pipeline;
    mesh.pipeline = (Axis){axis.size, axis.size - 1 - axis.index, axis_rank(axis, axis.size - 1), -axis.stride};
    return mesh;
}

typedef struct {
    Transport *transport;
    Link *link;
} Connection;

static void connection_close(void *object)
{
    Connection *connection = object;
    transport_drain(connection->transport);
    connection->link->close(connection->link);
}

static bool axis_connect(Pool *pool, const World *world, Backend *backend, Axis *axis, Error *error)
{
    LinkSeat seat = {.size = axis->size, .index = axis->index, .deadline = world->deadline};
    if (!world_agree(world, axis->index > 0 || backend->link_key(backend, &seat.key, error), error))
        return false;
    Exchange *exchange = exchange_begin(world->transport, NULL, CHANNEL_HOST);
    for (int peer = 1; axis->index == 0 && peer < axis->size; peer++)
        exchange_send(exchange, axis_rank(*axis, peer), &seat.key, sizeof seat.key);
    if (axis->index > 0)
        exchange_receive(exchange, axis->first_rank, &seat.key, sizeof seat.key);
    exchange_run(exchange);

    bool opened = backend->link_open(backend, &seat, &axis->link, error);
    if (!world_agree(world, opened, error)) {
        if (opened)
            axis->link->abort(axis->link);
        return false;
    }
    Connection *connection = POOL_NEW(pool, Connection, 1);
    *connection = (Connection){world->transport, axis->link};
    pool_defer(pool, connection_close, connection);
    return true;
}

bool mesh_connect(Pool *pool, const World *world, Backend *backend, Mesh *mesh, Error *error)
{
    Axis *axes[] = {&mesh->tensor, &mesh->context, &mesh->replicas, &mesh->pipeline};
    for (int i = 0; world->linked && i < COUNT_OF(axes); i++)
        if (axes[i]->size > 1 && !axis_connect(pool, world, backend, axes[i], error))
            return false;
    return true;
}

void axis_send(Exchange *exchange, Axis axis, int index, Tensor tensor)
{
    if (axis.traffic)
        *axis.traffic = (Traffic){axis.traffic->messages + 1, axis.traffic->bytes + (double)tensor_bytes(tensor)};
    if (axis.link)
        exchange_transfer(exchange, axis.link, (Transfer){TRANSFER_SEND, index, tensor});
    else
        exchange_send(exchange, axis_rank(axis, index), tensor.data, tensor_bytes(tensor));
}

void axis_receive(Exchange *exchange, Axis axis, int index, Tensor tensor)
{
    if (axis.link)
        exchange_transfer(exchange, axis.link, (Transfer){TRANSFER_RECEIVE, index, tensor});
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

/* Up a binomial tree, and down again. */
void axis_sum(const Mesh *mesh, Backend *backend, Axis axis, Tensor integers, Tensor inbox)
{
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

void mesh_sum(const Mesh *mesh, Backend *backend, Tensor integers, Tensor inbox)
{
    axis_sum(mesh, backend, mesh->tensor, integers, inbox);
    axis_sum(mesh, backend, mesh->replicas, integers, inbox);
    axis_sum(mesh, backend, mesh->pipeline, integers, inbox);
}
