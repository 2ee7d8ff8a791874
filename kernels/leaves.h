/* Deterministic sums under tensor parallelism. The model alone, whatever the layout, divides an axis that may be
 * partitioned into leaves. Each leaf is summed by itself, and the leaves add in a fixed binary tree. A rank owns a
 * whole subtree, so it computes exactly the partial sum that a single rank would have reached on its way. */
#pragma once

#include "core/base.h"

enum {
    MAX_LEAVES = 256,
    MAX_FUSED_PARTS = 3, /* named tensors in one fused parameter, such as Q, K and V */
};

typedef struct {
    int64_t total;
    Range owned; /* this rank's subtree */
} Leaves;

/* The parts of a fused parameter lie one after another along the axis, as in [Q; K; V]. A leaf takes its share of
 * each part, in that order. */
typedef struct {
    Leaves leaves;
    int parts;
    int64_t extents[MAX_FUSED_PARTS]; /* each part's size before it is partitioned */
} PartitionedAxis;

/* A tree is a range of leaves. Its left subtree is the larger half. */
static inline Range tree_left(Range tree)
{
    return (Range){tree.first, (tree.count + 1) / 2};
}

static inline Range tree_right(Range tree)
{
    return (Range){range_end(tree_left(tree)), tree.count / 2};
}

/* Returns the global indices that the owned leaves cover on an axis of size `extent`. */
static inline Range leaves_range(Leaves leaves, int64_t extent)
{
    int64_t first = extent * leaves.owned.first / leaves.total;
    return (Range){first, extent * range_end(leaves.owned) / leaves.total - first};
}

/* Returns an axis that is not partitioned: it has one part and one leaf. */
static inline PartitionedAxis partitioned_axis_whole(int64_t extent)
{
    return (PartitionedAxis){.leaves = {1, {0, 1}}, .parts = 1, .extents = {extent}};
}

/* Returns where a part lies among the indices that this rank holds. */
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

/* Returns where one leaf's share of a part lies among the indices that this rank holds. */
static inline Range partitioned_axis_leaf(const PartitionedAxis *axis, int part, int64_t leaf)
{
    Range range = leaves_range((Leaves){axis->leaves.total, {leaf, 1}}, axis->extents[part]);
    range.first += partitioned_axis_part(axis, part).first - leaves_range(axis->leaves, axis->extents[part]).first;
    return range;
}
