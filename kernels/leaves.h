/* The order of sums along an axis that tensor parallelism may cut. The model alone divides such an axis into leaves.
 * Each leaf is summed by itself and the leaves add in a halving tree, so a rank that owns a whole subtree computes
 * exactly the partial sum that a single rank would have reached on its way. */
#pragma once

#include "core/base.h"

enum {
    MAX_LEAVES = 256,
    MAX_FUSED_PARTS = 3, /* logical tensors in one fused parameter */
};

typedef struct {
    int64_t total;
    Range owned;
} Leaves;

/* Fused tensors lie one after another, as in [Q; K; V]. A leaf takes its share of each, in that order. */
typedef struct {
    Leaves leaves;
    int parts;
    int64_t extents[MAX_FUSED_PARTS]; /* of the whole tensors */
} PartitionedAxis;

static inline Range tree_left(Range tree)
{
    return (Range){tree.first, (tree.count + 1) / 2};
}

static inline Range tree_right(Range tree)
{
    return (Range){range_end(tree_left(tree)), tree.count / 2};
}

/* The global indices that the owned leaves cover on an axis of `extent`. */
static inline Range leaves_range(Leaves leaves, int64_t extent)
{
    int64_t first = extent * leaves.owned.first / leaves.total;
    return (Range){first, extent * range_end(leaves.owned) / leaves.total - first};
}

static inline PartitionedAxis partitioned_axis_whole(int64_t extent)
{
    return (PartitionedAxis){.leaves = {1, {0, 1}}, .parts = 1, .extents = {extent}};
}

/* Where a part lies among the indices that this rank holds. */
static inline Range partitioned_axis_part(const PartitionedAxis *axis, int part)
{
    Range local = {0, 0};
    for (int i = 0; i <= part; i++)
        local = (Range){range_end(local), leaves_range(axis->leaves, axis->extents[i]).count};
    return local;
}

static inline int64_t partitioned_axis_local_size(const PartitionedAxis *axis)
{
    return range_end(partitioned_axis_part(axis, axis->parts - 1));
}

/* Where one leaf's share of a part lies among the indices that this rank holds. */
static inline Range partitioned_axis_leaf(const PartitionedAxis *axis, int part, int64_t leaf)
{
    Range run = leaves_range((Leaves){axis->leaves.total, {leaf, 1}}, axis->extents[part]);
    run.first += partitioned_axis_part(axis, part).first - leaves_range(axis->leaves, axis->extents[part]).first;
    return run;
}
