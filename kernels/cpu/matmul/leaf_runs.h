/* The tree of a matmul's leaves, flattened for a stack machine. Each leaf's chain starts in registers, adds the
 * finished subtrees to its left, and is saved on a stack until the subtree to its right is done. */
#pragma once

#include "kernels/leaves.h"

enum { MAX_RUNS = MAX_LEAVES * MAX_FUSED_PARTS };

/* A run is a range of k within one leaf. A leaf has one for each part of a fused parameter. */
typedef struct {
    Range inner;
    int level;  /* where on the stack this leaf's chain is saved */
    int merges; /* the number of subtrees that the leaf completes */
    bool starts_leaf;
    bool ends_leaf;
} LeafRun;

typedef struct {
    LeafRun runs[MAX_RUNS];
    int count;
    int levels;    /* the height of the stack */
    int64_t inner; /* the total length of the runs */
} LeafRuns;

static inline void leaf_runs_append(LeafRuns *list, const PartitionedAxis *axis, Range tree, int level, int merges)
{
    if (tree.count > 1) {
        leaf_runs_append(list, axis, tree_left(tree), level, 0);
        leaf_runs_append(list, axis, tree_right(tree), level + 1, merges + 1);
        return;
    }
    for (int part = 0; part < axis->parts; part++) {
        LeafRun run = {.inner = partitioned_axis_leaf(axis, part, tree.first),
                       .level = level,
                       .merges = merges,
                       .starts_leaf = part == 0,
                       .ends_leaf = part == axis->parts - 1};
        list->runs[list->count++] = run;
        list->inner += run.inner.count;
    }
    list->levels = (int)max_i64(list->levels, level + 1);
}

static inline void leaf_runs_create(LeafRuns *list, const PartitionedAxis *axis)
{
    list->count = 0;
    list->levels = 0;
    list->inner = 0;
    leaf_runs_append(list, axis, axis->leaves.owned, 0, 0);
    ASSERT(list->inner > 0);
}
