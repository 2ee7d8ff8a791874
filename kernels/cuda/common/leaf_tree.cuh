/* The binary tree over leaves (kernels/leaves.h), without recursion. The leaves are summed in order. After each, its
 * result is added to as many waiting results as it completes subtrees, and then waits itself. */
#pragma once

#include "kernels/cuda/common/kernel.cuh"

struct LeafTree {
    int leaves;
    uint8_t waiting[MAX_LEAVES]; /* how many results wait while a leaf is summed */
    uint8_t merges[MAX_LEAVES];  /* how many subtrees a leaf completes */
};

inline void tree_count_merges(LeafTree *tree, Range subtree, int waiting)
{
    tree->waiting[subtree.first] = (uint8_t)waiting;
    if (subtree.count == 1)
        return;
    tree_count_merges(tree, tree_left(subtree), waiting);
    tree_count_merges(tree, tree_right(subtree), waiting + 1);
    tree->merges[range_end(subtree) - 1]++;
}

inline LeafTree leaf_tree_create(int64_t leaves)
{
    ASSERT(leaves <= MAX_LEAVES);
    LeafTree tree = {(int)leaves, {}, {}};
    tree_count_merges(&tree, {0, leaves}, 0);
    return tree;
}

/* This is a PartitionedAxis, worked out on the host. A part's share of an owned leaf runs from bounds[part][leaf] to
 * the next bound. */
struct LeafRuns {
    LeafTree tree;
    int parts;
    int32_t bounds[MAX_FUSED_PARTS][MAX_LEAVES + 1];
};

inline LeafRuns leaf_runs_create(const PartitionedAxis &axis)
{
    Range owned = axis.leaves.owned;
    LeafRuns runs = {leaf_tree_create(owned.count), axis.parts, {}};
    for (int part = 0; part < axis.parts; part++) {
        for (int leaf = 0; leaf < owned.count; leaf++) {
            Range run = partitioned_axis_leaf(&axis, part, owned.first + leaf);
            runs.bounds[part][leaf] = (int32_t)run.first;
            runs.bounds[part][leaf + 1] = (int32_t)range_end(run);
        }
    }
    return runs;
}

/* Reduces leaf_value(0), leaf_value(1) and so on. The waiting results shift through registers. */
template <typename LeafValue>
DEVICE float leaf_tree_reduce(const LeafTree &tree, Reduction reduction, LeafValue leaf_value)
{
    float waiting[TREE_LEVELS] = {};
    float value = 0.0f;
    ROLLED
    for (int leaf = 0; leaf < tree.leaves; leaf++) {
        value = leaf_value(leaf);
        ROLLED
        for (int merge = 0; merge < tree.merges[leaf]; merge++) {
            value = reduction == REDUCE_SUM ? waiting[0] + value : larger_of(waiting[0], value);
            FOR_EACH (level, TREE_LEVELS - 1)
                waiting[level] = waiting[level + 1];
        }
        FOR_EACH (level, TREE_LEVELS - 1)
            waiting[TREE_LEVELS - 1 - level] = waiting[TREE_LEVELS - 2 - level];
        waiting[0] = value;
    }
    return value;
}
