/* All ranks of a job, and the collectives over small values in host memory by which they stay of one mind. Without a
 * launcher the world is one rank, and MPI is never started. */
#pragma once

#include "parallel/transport/transport.h"

typedef struct {
    int rank, size;
    int local_rank, local_size; /* among the ranks on this host */
    int threads;                /* this rank's share of its cores */
    int64_t host_memory;        /* the least that any rank has as its share of its host's */
    double timeout;             /* how long a rank waits for another, in seconds */
    Transport *transport;
    int launched_size; /* before any rank left */

    /* Known once the ranks have their devices. */
    int64_t device_memory; /* the least that any rank has to compute in */
    bool on_gpus;          /* every rank has one */
    bool uses_nccl;        /* the GPUs exchange data without their hosts */
} World;

/* Call before starting any thread. */
World world_open(void);
/* A wait that lasts longer ends every rank, with a message that names the stalled one. */
void world_set_timeout(World *world, const char *program, double seconds);

/* Collective, and gives `stays`. The ranks that stay are numbered anew and share the cores and the memory among
 * themselves. The others sleep in world_close until the end. */
bool world_shrink(World *world, bool stays);

/* Collective, over the ranks that left too. */
void world_close(World *world);

/* Every rank ends with the same value: all ranks' values combined, lower ranks on the left. */
void world_all_reduce(const World *world, void *value, int64_t bytes,
                      void (*combine)(void *left, const void *right, int64_t bytes));

void world_broadcast(const World *world, int root, void *value, int64_t bytes);
int64_t world_max(const World *world, int64_t value);
int64_t world_min(const World *world, int64_t value);

/* Wraps around. */
uint64_t world_sum(const World *world, uint64_t value);

/* Every rank's item, in rank order. */
void *world_all_gather(Pool *pool, const World *world, const void *item, int64_t bytes);

/* True if every rank was `ok`. Otherwise every rank gets the error of the first that was not. */
MUST_CHECK bool world_all_ok(const World *world, bool ok, Error *error);
