/* Tensor parallelism, with a deterministic all-reduce. A partitioned axis has fixed parts, its leaves, whose sums add
 * in a fixed binary tree (docs/numerics.md). Each rank owns one subtree, and the ranks are halved in step with the
 * leaves. So finishing the tree over the ranks' partial sums repeats exactly what a single rank would have added. */
#pragma once

#include "parallel/collectives.h"

/* Returns the leaves that the rank at `index` owns. There must be no more ranks than leaves. */
Leaves tp_leaves(int64_t leaves, int ranks, int index);

/* An all-reduce in progress. It is a reduce-scatter, the tree over this rank's chunk, and an all-gather. In fast
 * numerics NCCL's all-reduce does it all. */
typedef struct {
    const Mesh *mesh;
    Backend *backend;
    Arena *arena;
    int64_t arena_used;
    Tensor values;   /* [1, elements] */
    Tensor partials; /* [ranks, elements of this rank's chunk] */
    Reduction reduction;
    ExchangeHandle handle;
} TpAllReduce;

/* Reduces the contiguous `values` over the tensor-parallel ranks, in place. */
void tp_all_reduce(const Mesh *mesh, Backend *backend, Arena *arena, Tensor values, Reduction reduction);

/* These do the same in two halves, so that compute can overlap the transfer. Finishing frees everything that has been
 * allocated from `arena` since the start. */
MUST_CHECK TpAllReduce tp_all_reduce_start(const Mesh *mesh, Backend *backend, Arena *arena, Tensor values,
                                           Reduction reduction);
void tp_all_reduce_finish(TpAllReduce *state);

/* Fills `gathered` [rows, all columns] on every rank from each rank's `local` [rows, the columns of its leaves]. */
void tp_all_gather_columns(const Mesh *mesh, Backend *backend, Arena *arena, int64_t leaves, Tensor gathered,
                           Tensor local);
