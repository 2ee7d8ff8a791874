/* The halving tree of a product as a stack machine: each leaf's chain starts in registers, adds the finished subtrees
 * to its left, and is parked until the subtree to its right is done. */
#pragma once

#include "kernels/leaves.h"

enum { MAX_RUNS = MAX_LEAVES * MAX_FUSED_PARTS };

/* Neighbouring values of k within one leaf. */
typedef struct {
    Range depth;
    int level;  /* where on the stack this leaf's chain is parked */
    int merges; /* subtrees that the leaf completes */
    bool starts_leaf;
    bool ends_leaf;
} Run;

typedef struct {
    Run runs[MAX_RUNS];
    int count;
    int levels;
    int64_t depth;
} RunList;

static inline void runs_append(RunList *list, const PartitionedAxis *axis, Range tree, int level, int merges)
{
    if (tree.count > 1) {
        runs_append(list, axis, tree_left(tree), level, 0);
        runs_append(list, axis, tree_right(tree), level + 1, merges + 1);
        return;
    }
    for (int part = 0; part < axis->parts; part++) {
        Run run = {.depth = partitioned_axis_leaf(axis, part, tree.first),
                   .level = level,
                   .merges = merges,
                   .starts_leaf = part == 0,
                   .ends_leaf = part == axis->parts - 1};
        list->runs[list->count++] = run;
        list->depth += run.depth.count;
    }
    list->levels = (int)max_i64(list->levels, level + 1);
}

static inline void runs_list(RunList *list, const PartitionedAxis *axis)
{
    list->count = list->levels = 0;
    list->depth = 0;
    runs_append(list, axis, axis->leaves.owned, 0, 0);
    ASSERT(list->depth > 0);
}
