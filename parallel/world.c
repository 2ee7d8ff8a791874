/* Starts and ends a job's ranks, shares each host among them, and runs the collectives in host memory. */
#include "parallel/world.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/system/host.h"
#include "kernels/gpu.h"
#include "parallel/launcher.h"

#define DEFAULT_TIMEOUT_SECONDS 600.0

typedef struct {
    char host[256];
    cpu_set_t cpus;
} RankLocation;

/* Collective. Finds the other ranks on this host, and from them this rank's share of its cores and memory. */
static void host_divide(World *world)
{
    RankLocation own = {0};
    gethostname(own.host, sizeof own.host - 1);
    if (sched_getaffinity(0, sizeof own.cpus, &own.cpus) != 0)
        CPU_SET(0, &own.cpus);

    Pool pool = {0};
    const RankLocation *locations = world_all_gather(&pool, world, &own, sizeof own);
    int ranks_on_own_cpus = 0;
    world->local_rank = 0;
    world->local_size = 0;
    for (int rank = 0; rank < world->size; rank++) {
        if (strcmp(locations[rank].host, own.host) != 0)
            continue;
        world->local_size++;
        if (rank < world->rank)
            world->local_rank++;
        cpu_set_t common;
        CPU_AND(&common, &own.cpus, &locations[rank].cpus);
        if (CPU_COUNT(&common) > 0)
            ranks_on_own_cpus++;
    }
    pool_free(&pool);
    ASSERT(ranks_on_own_cpus > 0 && world->local_size > 0);

    if (world->transport)
        transport_set_oversubscribed(world->transport, ranks_on_own_cpus > CPU_COUNT(&own.cpus));
    int cores = cpu_topology_count_cores(&world->cpu_topology, &own.cpus) / ranks_on_own_cpus;
    world->threads = (int)max_i64(1, min_i64(cores, host_cpu_quota() / world->local_size));
    world->host_memory = world_min(world, host_memory_available() / world->local_size);
    world->device_memory = world->host_memory;
}

World world_open(void)
{
    World world = {.size = 1};
    gpu_environment_set();
    cpu_topology_load(&world.cpu_topology);
    if (launcher_present()) {
        launcher_widen_binding(&world.cpu_topology, launcher_local_rank());
        world.transport = transport_open(&world.rank, &world.size);
    }

    world.launched_size = world.size;
    world_set_timeout(&world, "minx", DEFAULT_TIMEOUT_SECONDS);
    host_divide(&world);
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
    const bool *is_member = world_all_gather(&pool, world, &stays, sizeof stays);
    if (stays) {
        transport_set_members(world->transport, is_member, &world->rank, &world->size);
        /* The first call finds the new local rank, and the second counts the cores that come with it. */
        host_divide(world);
        launcher_widen_binding(&world->cpu_topology, (LocalRank){world->local_rank, world->local_size});
        host_divide(world);
    } else {
        world_set_timeout(world, "minx", INFINITY);
    }
    pool_free(&pool);
    return stays;
}

static void world_barrier(const World *world)
{
    world_max(world, 0);
}

/* The barriers are under the watchdog, whereas MPI_Finalize would wait for a stalled rank for ever. */
void world_close(World *world)
{
    if (world->size < world->launched_size) {
        world_barrier(world);
        transport_set_members(world->transport, NULL, &world->rank, &world->size);
    }
    world_barrier(world);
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

/* The broadcast and the all-reduce follow a binomial tree: a rank's parent is the rank without its lowest set bit. */
void world_broadcast(const World *world, int root, void *value, int64_t bytes)
{
    int relative_rank = (world->rank - root + world->size) % world->size;
    int distance = 1;
    while (distance < world->size && !(relative_rank & distance))
        distance *= 2;
    if (relative_rank)
        host_receive(world, (relative_rank - distance + root) % world->size, value, bytes);
    for (distance /= 2; distance > 0; distance /= 2)
        if (relative_rank + distance < world->size)
            host_send(world, (relative_rank + distance + root) % world->size, value, bytes);
}

void world_all_reduce(const World *world, void *value, int64_t bytes,
                      void (*combine)(void *left, const void *right, int64_t bytes))
{
    Pool pool = {0};
    max_align_t small[8];
    void *received = bytes <= (int64_t)sizeof small ? small : pool_alloc(&pool, bytes, 1);
    int distance = 1;
    for (; distance < world->size && !(world->rank & distance); distance *= 2) {
        if (world->rank + distance < world->size) {
            host_receive(world, world->rank + distance, received, bytes);
            combine(value, received, bytes);
        }
    }
    if (world->rank)
        host_send(world, world->rank - distance, value, bytes);
    world_broadcast(world, 0, value, bytes);
    pool_free(&pool);
}

static void combine_max(void *left, const void *right, int64_t bytes)
{
    *(int64_t *)left = max_i64(*(int64_t *)left, *(const int64_t *)right);
}

int64_t world_max(const World *world, int64_t value)
{
    world_all_reduce(world, &value, sizeof value, combine_max);
    return value;
}

int64_t world_min(const World *world, int64_t value)
{
    return -world_max(world, -value);
}

static void combine_sum(void *left, const void *right, int64_t bytes)
{
    *(uint64_t *)left += *(const uint64_t *)right;
}

uint64_t world_sum(const World *world, uint64_t value)
{
    world_all_reduce(world, &value, sizeof value, combine_sum);
    return value;
}

static void combine_or(void *left, const void *right, int64_t bytes)
{
    for (int64_t i = 0; i < bytes; i++)
        ((unsigned char *)left)[i] |= ((const unsigned char *)right)[i];
}

/* Each rank fills its own element of a zeroed array, so an all-reduce with OR completes the array. */
void *world_all_gather(Pool *pool, const World *world, const void *item, int64_t bytes)
{
    char *items = pool_alloc(pool, world->size, (size_t)bytes);
    memcpy(items + world->rank * bytes, item, (size_t)bytes);
    world_all_reduce(world, items, world->size * bytes, combine_or);
    return items;
}

bool world_all_ok(const World *world, bool ok, Error *error)
{
    int first_failed = (int)world_min(world, ok ? world->size : world->rank);
    if (first_failed == world->size)
        return ok;
    if (world->rank == first_failed && first_failed > 0)
        error_prefix(error, "on rank %d: ", first_failed);
    world_broadcast(world, first_failed, error, sizeof *error);
    return false;
}
