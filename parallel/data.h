/* The data axis. Its ranks take different sequences. Each of them, and of their context ranks, looks after one shard, a
 * range of rows, of every parameter: it sums that shard's gradient, updates it, and hands it to the others. */
#pragma once

#include "parallel/mesh.h"

static inline Range data_share(const Mesh *mesh, int64_t sequences)
{
    return range_share(sequences, mesh->data.size, mesh->data.index);
}

static inline Range data_shard(const Mesh *mesh, int64_t rows)
{
    return range_share(rows, mesh->replicas.size, mesh->replicas.index);
}

/* Adds the messages that fill the other ranks' rows of `whole` from their shards. */
void data_gather(Exchange *exchange, const Mesh *mesh, Tensor whole, Tensor shard);

/* Where the other ranks' contributions to this rank's shard of `whole` arrive, one after another. */
Tensor data_inbox_shape(const Mesh *mesh, Tensor whole);

/* Adds the messages that bring every rank's contribution to the owner of each shard. Gives the rows of `inbox` that
 * will hold some: the rest is added to this rank's rows of `whole` on the way. */
Tensor data_scatter(Exchange *exchange, const Mesh *mesh, Tensor whole, Tensor inbox);

/* Adds what has arrived to the shard. In exact numerics these are integers, so their order cannot matter. */
void data_inbox_add(Backend *backend, Tensor shard, Tensor inbox);
