/* How leaves, units and micro-batches are dealt to ranks. */
#include "parallel/schedule.h"
#include "parallel/tensor.h"
#include "tests/support/suite.h"

SUITE(layout);

/* The tree over a range of ranks, as text, with each rank's own subtree or the leaves' own in its place. */
static const char *leaves_tree(Range tree)
{
    if (tree.count == 1)
        return pool_format(test_pool(), "%d", (int)tree.first);
    return pool_format(test_pool(), "(%s+%s)", leaves_tree(tree_left(tree)), leaves_tree(tree_right(tree)));
}

static const char *ranks_tree(Range tree, int leaves, int ranks)
{
    if (tree.count == 1)
        return leaves_tree(tensor_leaves(leaves, ranks, (int)tree.first).owned);
    return pool_format(test_pool(), "(%s+%s)", ranks_tree(tree_left(tree), leaves, ranks),
                       ranks_tree(tree_right(tree), leaves, ranks));
}

Test(layout, any_number_of_tensor_ranks_rebuilds_the_same_tree)
{
    cr_expect_str_eq(leaves_tree((Range){0, 5}), "(((0+1)+2)+(3+4))");
    for (int leaves = 1; leaves <= 40; leaves++)
        for (int ranks = 1; ranks <= leaves; ranks++)
            cr_assert_str_eq(ranks_tree((Range){0, ranks}, leaves, ranks), leaves_tree((Range){0, leaves}));
}

Test(layout, five_blocks_split_over_two_stages)
{
    Range first = pipeline_units(7, (Range){1, 5}, 2, 0);
    Range second = pipeline_units(7, (Range){1, 5}, 2, 1);
    cr_expect(first.first == 0 && first.count == 4 && second.first == 4 && second.count == 3);
}

Test(layout, tensor_ranks_are_neighbours)
{
    Mesh mesh = mesh_create((MeshShape){.data = 3, .tensor = 2, .pipeline = 2}, 9, NULL);
    cr_expect(mesh.tensor.index == 1 && mesh.data.index == 1 && mesh.pipeline.index == 1);
    cr_expect(axis_rank(mesh.tensor, 0) == 8 && axis_rank(mesh.data, 2) == 11 && axis_rank(mesh.pipeline, 0) == 3);
}

Test(layout, a_stage_runs_ahead_only_to_fill_the_stages_after_it)
{
    static const char *const expected[] = {"F0F1F2B0F3B1B2B3", "F0F1B0F2B1F3B2B3", "F0B0F1B1F2B2F3B3"};
    for (int stage = 0; stage < COUNT_OF(expected); stage++) {
        Schedule schedule = schedule_1f1b(test_pool(), (Axis){3, stage}, 4);
        const char *text = "";
        for (const Action *action = schedule.actions; action < schedule.actions + schedule.count; action++)
            text = pool_format(test_pool(), "%s%c%d", text, "FB"[action->direction], (int)action -> micro_batch);
        cr_expect_str_eq(text, expected[stage]);
    }
}
