/* Data parallelism. Its ranks take different sequences of the batch. Every parameter is sharded by rows over one of the
 * mesh's `shards` axes: each rank sums the gradient of its own shard, updates that shard, and hands it to the others.
 * ZeRO-1 and FSDP both rest on these shards; see ShardMode in models/training/step/train_state.h. */
#pragma once

#include "parallel/collectives.h"

/* Returns this rank's part of a batch of `sequences`. */
static inline Range dp_local_sequences(const Mesh *mesh, int64_t sequences)
{
    return range_split(sequences, mesh->data.size, mesh->data.index);
}

/* Returns this rank's shard of a parameter of `rows`. */
static inline Range dp_shard_rows(Axis shards, int64_t rows)
{
    return axis_shard(shards, shards.index, rows);
}

/* Returns the shape with its rows rounded up to equal shards. */
static inline Tensor dp_padded_shape(Axis shards, Tensor unsharded)
{
    return tensor_slice_rows(unsharded, (Range){0, round_up(unsharded.rows, shards.size)});
}

/* Returns the shape of the buffer in which FSDP holds a parameter whole. It has no rows if there is only one shard,
 * which is then used in place. */
static inline Tensor dp_buffer_shape(Axis shards, Tensor unsharded)
{
    return shards.size == 1 ? tensor_shape(unsharded.dtype, 0, 0) : dp_padded_shape(shards, unsharded);
}

/* These allocate a whole parameter of this shape, or this rank's shard of it, followed by the collectives' padding. */
Tensor dp_alloc_unsharded(Arena *arena, Axis shards, Tensor shape);
Tensor dp_alloc_shard(Arena *arena, Axis shards, Tensor shape);

/* Returns the shape in which a reduce-scatter receives: [(ranks - 1) * shard rows, columns]. */
Tensor dp_receive_buffer_shape(Axis shards, Tensor unsharded);

/* Adds each contribution in `received` to the shard. In exact numerics they are integers, so order cannot matter. */
void dp_add_received(Backend *backend, Tensor shard, Tensor received);

/* An exchange can use only one NCCL communicator, so a unit's dense and expert weights travel in one each. */
typedef struct {
    Exchange *of_kind[WEIGHT_KIND_COUNT];
} DpExchange;

typedef struct {
    ExchangeHandle of_kind[WEIGHT_KIND_COUNT];
} DpHandle;

/* These do to both what exchange_begin, exchange_start and exchange_wait do to one. */
DpExchange dp_exchange_begin(const Mesh *mesh, Backend *backend, Channel channel);
MUST_CHECK DpHandle dp_exchange_start(DpExchange exchange);
void dp_exchange_wait(DpHandle *handle);
