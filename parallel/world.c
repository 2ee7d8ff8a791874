#include "parallel/world.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/system/host.h"
#include "kernels/gpu.h"
#include "parallel/launcher.h"

typedef struct {
    char host[256];
    cpu_set_t cpus;
} Seat;

static void host_share(World *world)
{
    Seat own = {0};
    gethostname(own.host, sizeof own.host - 1);
    if (sched_getaffinity(0, sizeof own.cpus, &own.cpus) != 0)
        CPU_SET(0, &own.cpus);

    Pool pool = {0};
    const Seat *seats = world_all_gather(&pool, world, &own, sizeof own);
    int rivals = 0;
    world->local_rank = world->local_size = 0;
    for (int rank = 0; rank < world->size; rank++) {
        cpu_set_t common;
        CPU_AND(&common, &own.cpus, &seats[rank].cpus);
        bool local = strcmp(seats[rank].host, own.host) == 0;
        world->local_rank += local && rank < world->rank;
        world->local_size += local;
        rivals += local && CPU_COUNT(&common) > 0;
    }
    pool_free(&pool);
    ASSERT(rivals > 0 && world->local_size > 0);
    if (world->transport)
        transport_set_oversubscribed(world->transport, rivals > CPU_COUNT(&own.cpus));
    world->threads =
        (int)max_i64(1, min_i64(physical_cores_count(&own.cpus) / rivals, host_cpu_quota() / world->local_size));
    world->host_memory = world->device_memory = world_min(world, host_memory_available() / world->local_size);
}

World world_open(void)
{
    World world = {.size = 1};
    gpu_environment_set();
    if (launcher_present()) {
        launcher_widen_binding(launcher_local_rank());
        world.transport = transport_open(&world.rank, &world.size);
    }

    world.launched_size = world.size;
    world_set_timeout(&world, "minx", 600.0);
    host_share(&world);
    return world;
}

void world_set_timeout(World *world, const char *program, double seconds)
{
    world->timeout = seconds;
    if (world->transport)
        transport_set_timeout(world->transport, program, seconds);
}

bool world_shrink(World *world, bool stays)
{
    if (world_min(world, stays))
        return true;
    Pool pool = {0};
    const bool *staying = world_all_gather(&pool, world, &stays, sizeof stays);
    if (stays) {
        transport_set_members(world->transport, staying, &world->rank, &world->size);
        /* Once to learn this rank's new seat, and again for the cores that come with it. */
        host_share(world);
        launcher_widen_binding((LocalRank){world->local_rank, world->local_size});
        host_share(world);
    } else {
        world_set_timeout(world, "minx", INFINITY);
    }
    pool_free(&pool);
    return stays;
}

void world_close(World *world)
{
    /* MPI's own ending would wait for a stalled rank without a deadline. */
    if (world->size < world->launched_size) {
        world_max(world, 0);
        transport_set_members(world->transport, NULL, &world->rank, &world->size);
    }
    world_max(world, 0);
    if (world->transport)
        transport_close(world->transport);
    world->transport = NULL;
}

static void host_send(const World *world, int rank, const void *value, int64_t bytes)
{
    Exchange *exchange = exchange_begin(world->transport, NULL, CHANNEL_HOST);
    exchange_send(exchange, rank, value, bytes);
    exchange_run(exchange);
}

static void host_receive(const World *world, int rank, void *value, int64_t bytes)
{
    Exchange *exchange = exchange_begin(world->transport, NULL, CHANNEL_HOST);
    exchange_receive(exchange, rank, value, bytes);
    exchange_run(exchange);
}

/* Both collectives follow a binomial tree, in which a rank's parent is the rank without its lowest set bit. */
void world_broadcast(const World *world, int root, void *value, int64_t bytes)
{
    int place = (world->rank - root + world->size) % world->size;
    int reach = 1;
    while (reach < world->size && !(place & reach))
        reach *= 2;
    if (place)
        host_receive(world, (place - reach + root) % world->size, value, bytes);
    for (reach /= 2; reach > 0; reach /= 2)
        if (place + reach < world->size)
            host_send(world, (place + reach + root) % world->size, value, bytes);
}

void world_all_reduce(const World *world, void *value, int64_t bytes,
                      void (*combine)(void *left, const void *right, int64_t bytes))
{
    Pool pool = {0};
    max_align_t small[8];
    void *other = bytes <= (int64_t)sizeof small ? small : pool_alloc(&pool, bytes, 1);
    int reach = 1;
    for (; reach < world->size && !(world->rank & reach); reach *= 2) {
        if (world->rank + reach < world->size) {
            host_receive(world, world->rank + reach, other, bytes);
            combine(value, other, bytes);
        }
    }
    if (world->rank)
        host_send(world, world->rank - reach, value, bytes);
    world_broadcast(world, 0, value, bytes);
    pool_free(&pool);
}

static void larger_keep(void *left, const void *right, int64_t bytes)
{
    *(int64_t *)left = max_i64(*(int64_t *)left, *(const int64_t *)right);
}

int64_t world_max(const World *world, int64_t value)
{
    world_all_reduce(world, &value, sizeof value, larger_keep);
    return value;
}

int64_t world_min(const World *world, int64_t value)
{
    return -world_max(world, -value);
}

static void words_add(void *left, const void *right, int64_t bytes)
{
    *(uint64_t *)left += *(const uint64_t *)right;
}

uint64_t world_sum(const World *world, uint64_t value)
{
    world_all_reduce(world, &value, sizeof value, words_add);
    return value;
}

static void bytes_overlay(void *left, const void *right, int64_t bytes)
{
    for (int64_t i = 0; i < bytes; i++)
        ((unsigned char *)left)[i] |= ((const unsigned char *)right)[i];
}

void *world_all_gather(Pool *pool, const World *world, const void *item, int64_t bytes)
{
    char *items = pool_alloc(pool, world->size, (size_t)bytes);
    memcpy(items + world->rank * bytes, item, (size_t)bytes);
    world_all_reduce(world, items, world->size * bytes, bytes_overlay);
    return items;
}

bool world_all_ok(const World *world, bool ok, Error *error)
{
    int first = (int)world_min(world, ok ? world->size : world->rank);
    if (first == world->size)
        return ok;
    if (world->rank == first && first > 0)
        error_prefix(error, "on rank %d: ", first);
    world_broadcast(world, first, error, sizeof *error);
    return false;
}
