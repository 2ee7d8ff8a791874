/* The tensor axis. Each of its ranks owns one subtree of the model's leaves. Ranks are halved in step with the leaves,
 * so finishing the tree over the ranks' partial sums repeats exactly what one rank would have added. */
#pragma once

#include "parallel/mesh.h"

/* Needs no more ranks than leaves. */
Leaves tp_leaves(int64_t leaves, int ranks, int index);

/* An all-reduce under way. Each rank finishes one piece of the values and sends it round, unless the order of the sums
 * is free and a link does it all. */
typedef struct {
    const Mesh *mesh;
    Backend *backend;
    Arena *arena;
    int64_t arena_used;
    Tensor values, partials;
    Reduction reduction;
    ExchangeHandle handle;
} TpAllReduce;

/* Combines dense `values` over the axis, in place. What is taken from `arena` from start to finish is given back. */
MUST_CHECK TpAllReduce tp_all_reduce_start(const Mesh *mesh, Backend *backend, Arena *arena, Tensor values,
                                           Reduction reduction);
void tp_all_reduce_finish(TpAllReduce *state);

void tp_all_reduce(const Mesh *mesh, Backend *backend, Arena *arena, Tensor values, Reduction reduction);

/* Fills `whole` on every rank from the columns that each rank's leaves cover. */
void tp_all_gather_columns(const Mesh *mesh, Backend *backend, Arena *arena, int64_t leaves, Tensor whole, Tensor own);
