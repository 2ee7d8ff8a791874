/* All ranks of a job, and the collectives over small values in host memory by which they stay of one mind. Without a
 * launcher the world is one rank, and MPI is never started. */
#pragma once

#include "parallel/transport.h"

typedef struct {
    int rank, size;
    int local_size; /* ranks on this host */
    int threads;    /* this rank's share of its cores */
    int64_t memory; /* the least that any rank has as its share of its host's */
    Transport *transport;
} World;

/* Call before starting any thread. */
World world_open(void);
/* Collective. */
void world_close(World *world);

/* Every rank ends with the same value: all ranks' values combined, lower ranks on the left. */
void world_combine(const World *world, void *value, int64_t bytes,
                   void (*combine)(void *left, const void *right, int64_t bytes));

void world_broadcast(const World *world, int root, void *value, int64_t bytes);
int64_t world_max(const World *world, int64_t value);
int64_t world_min(const World *world, int64_t value);

/* Wraps around. */
uint64_t world_sum(const World *world, uint64_t value);

/* Every rank's item, in rank order. */
void *world_gather(Pool *pool, const World *world, const void *item, int64_t bytes);

/* True if every rank was `ok`. Otherwise every rank gets the error of the first that was not. */
MUST_CHECK bool world_agree(const World *world, bool ok, Error *error);
