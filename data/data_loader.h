/* Brings each rank its rows of every batch. A thread reads the next step's while this one trains. Only rank 0 reads all
 * rows: it needs them for the digest, and tells the others how many targets count. */
#pragma once

#include "data/batch_sampler.h"
#include "parallel/mesh.h"

typedef struct DataLoader DataLoader;

/* For `steps`, which lie in one stage. The thread ends with the pool. */
DataLoader *data_loader_open(Pool *pool, const World *world, const Mesh *mesh, const BatchSampler *sampler,
                             Range steps);

/* Collective. The next step's batch, which lasts until the next call on the feed. Only rank 0 gets the digest. */
MUST_CHECK bool data_loader_next(DataLoader *feed, const Batch **batch, Digest *digest, Error *error);

/* Collective. Likewise a batch of these held-out rows, which are no more than a step has. */
MUST_CHECK bool data_loader_read_validation(DataLoader *feed, const int64_t *windows, int64_t count,
                                            const Batch **batch, Error *error);
