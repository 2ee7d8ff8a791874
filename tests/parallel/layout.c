/* How leaves, units and micro-batches are dealt to ranks. */
#include "parallel/axes/context_parallel.h"
#include "parallel/axes/pipeline_schedule.h"
#include "parallel/axes/tensor_parallel.h"
#include "parallel/communicators.h"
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
        return leaves_tree(tp_leaves(leaves, ranks, (int)tree.first).owned);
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
    static const int blocks[] = {1, 2, 3, 5, 6};
    Range first = pp_stage_units((PipelineModel){8, blocks, 5}, 2, 0);
    Range second = pp_stage_units((PipelineModel){8, blocks, 5}, 2, 1);
    cr_expect(first.first == 0 && first.count == 5 && second.first == 5 && second.count == 3);
}

/* Every unit is a block, so a stage's units are its blocks. */
Test(layout, no_split_has_a_shorter_longest_stage)
{
    static const int blocks[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
    for (int count = 2; count <= COUNT_OF(blocks); count++) {
        for (int stages = 2; stages <= count; stages++) {
            for (int halves = 0; halves <= 20; halves++) {
                int64_t end = 0, longest = 0, best = INT64_MAX;
                for (int stage = 0; stage < stages; stage++) {
                    Range units = pp_stage_units((PipelineModel){.unit_count = count,
                                                                 .layer_units = blocks,
                                                                 .layer_count = count,
                                                                 .head_cost = halves / 2.0},
                                                 stages, stage);
                    cr_assert(units.first == end && units.count > 0);
                    cr_assert(halves || units.count == range_split(count, stages, stage).count);
                    end = range_end(units);
                    longest = max_i64(longest, 2 * units.count + (stage == stages - 1 ? halves : 0));
                }
                for (int last = 1; last <= count - stages + 1; last++)
                    best = min_i64(best, max_i64(2 * last + halves, 2 * ceil_div(count - last, stages - 1)));
                cr_assert(end == count && longest == best, "%d blocks, %d stages, %d halves", count, stages, halves);
            }
        }
    }
}

Test(layout, tensor_ranks_are_neighbours)
{
    Mesh mesh = mesh_create((MeshShape){.data = 3, .tensor = 2, .pipeline = 2}, 9, NULL);
    cr_expect(mesh.tensor.index == 1 && mesh.data.index == 1 && mesh.pipeline.index == 1);
    cr_expect(axis_rank(mesh.tensor, 0) == 8 && axis_rank(mesh.data, 2) == 11 && axis_rank(mesh.pipeline, 0) == 3);
}

Test(layout, context_ranks_take_whole_blocks_or_none)
{
    static const Range expected[] = {{0, 256}, {256, 256}, {512, 88}, {600, 0}};
    for (int i = 0; i < COUNT_OF(expected); i++) {
        Range found = cp_positions((Axis){4}, i, 600);
        cr_expect(found.first == expected[i].first && found.count == expected[i].count, "rank %d", i);
    }
}

static PipelineSchedule schedule_of(int ranks, int laps, int rank, int64_t micro_batches)
{
    Mesh mesh = mesh_create((MeshShape){.pipeline = ranks, .virtual_stages = laps}, rank, NULL);
    return pp_schedule_training(test_pool(), &mesh, micro_batches);
}

/* A prime marks the second lap. */
static const char *schedule_text(PipelineSchedule schedule)
{
    const char *text = "";
    for (int64_t i = 0; i < schedule.count; i++) {
        ScheduleOp turn = schedule.actions[i].run;
        if (turn.present)
            text = pool_format(test_pool(), "%s%c%d%s", text, "FB"[turn.direction], (int)turn.micro_batch,
                               turn.virtual_stage ? "'" : "");
    }
    return text;
}

Test(layout, a_stage_runs_ahead_only_to_fill_the_stages_after_it)
{
    static const char *const expected[] = {"F0F1F2B0F3B1B2B3", "F0F1B0F2B1F3B2B3", "F0B0F1B1F2B2F3B3"};
    for (int rank = 0; rank < COUNT_OF(expected); rank++) {
        cr_expect_str_eq(schedule_text(schedule_of(3, 1, rank, 4)), expected[rank]);
        cr_expect_eq(schedule_of(3, 1, rank, 4).slot_count, 3 - rank);
    }
}

Test(layout, interleaved_micro_batches_go_round_in_groups)
{
    cr_expect_str_eq(schedule_text(schedule_of(2, 2, 0, 4)), "F0F1F0'F1'F2B0'F3B1'F2'B0F3'B1B2'B3'B2B3");
    cr_expect_str_eq(schedule_text(schedule_of(2, 2, 1, 4)), "F0F1F0'B0'F1'B1'F2B0F3B1F2'B2'F3'B3'B2B3");
}

enum { MAX_RANKS = 6 };

/* Ranks on a link that buffers nothing: a rank goes on once its send and its receive have both met their peers'. */
typedef struct {
    int ranks, laps;
    struct {
        PipelineSchedule schedule;
        int64_t at;
        bool ran, sends, receives;
    } of[MAX_RANKS];
} Ring;

static int stage_of(const Ring *ring, int rank, ScheduleOp turn, int steps)
{
    int stage = turn.virtual_stage * ring->ranks + rank + (turn.direction == FORWARD ? steps : -steps);
    return turn.present && stage >= 0 && stage < ring->ranks * ring->laps ? stage : -1;
}

static bool rank_advance(Ring *ring, int rank)
{
    __auto_type own = &ring->of[rank];
    if (own->at == own->schedule.count)
        return false;
    ScheduleAction action = own->schedule.actions[own->at];
    if (!own->ran) {
        own->ran = true;
        own->sends = stage_of(ring, rank, action.run, 1) >= 0;
        own->receives = stage_of(ring, rank, action.receive, -1) >= 0;
        return true;
    }
    if (!own->sends) {
        own->at += !own->receives;
        own->ran = own->receives;
        return !own->receives;
    }
    int stage = stage_of(ring, rank, action.run, 1);
    __auto_type peer = &ring->of[stage % ring->ranks];
    ScheduleOp wanted = peer->ran && peer->receives ? peer->schedule.actions[peer->at].receive : (ScheduleOp){0};
    if (stage_of(ring, stage % ring->ranks, wanted, 0) != stage || wanted.direction != action.run.direction ||
        wanted.micro_batch != action.run.micro_batch)
        return false;
    own->sends = peer->receives = false;
    return true;
}

Test(layout, no_schedule_deadlocks_without_buffers)
{
    for (int shape = 0; shape < (MAX_RANKS - 1) * 4 * 9; shape++) {
        Ring ring = {2 + shape % (MAX_RANKS - 1), 1 + shape / (MAX_RANKS - 1) % 4};
        int micro_batches = (1 + shape / (MAX_RANKS - 1) / 4) * (ring.laps > 1 ? ring.ranks : 1);
        for (int rank = 0; rank < ring.ranks; rank++)
            ring.of[rank].schedule = schedule_of(ring.ranks, ring.laps, rank, micro_batches);
        for (int rank = 0, stuck = 0; stuck < ring.ranks; rank = (rank + 1) % ring.ranks)
            stuck = rank_advance(&ring, rank) ? 0 : stuck + 1;
        for (int rank = 0; rank < ring.ranks; rank++)
            cr_assert_eq(ring.of[rank].at, ring.of[rank].schedule.count, "%d ranks, %d laps, %d micro-batches",
                         ring.ranks, ring.laps, micro_batches);
    }
}

Test(layout, shards_are_equal_but_for_the_last_and_cover_every_row_once)
{
    Axis eight = {.size = 8};
    cr_expect(axis_shard(eight, 0, 50257).count == 6283 && axis_shard(eight, 7, 50257).count == 6276);
    for (Axis axis = {.size = 1}; axis.size <= 12; axis.size++) {
        for (int64_t rows = 0; rows <= 40; rows++) {
            int64_t next = 0;
            for (int index = 0; index < axis.size; index++) {
                Range shard = axis_shard(axis, index, rows);
                cr_assert(shard.first == next && shard.count >= 0);
                cr_assert(shard.count == axis_shard_rows(axis, rows) || range_end(shard) == rows);
                next = range_end(shard);
            }
            cr_assert_eq(next, rows);
        }
    }
}

Test(layout, links_are_allowed_memory_for_each_peer_that_is_sent_to)
{
    const int64_t communicator = GIB, peer = 460 * MIB;
    Mesh tensor = mesh_create((MeshShape){.tensor = 8}, 0, NULL);
    cr_expect_eq(communicators_planned_bytes(&tensor), communicator + 7 * peer);
    tensor.sums_in_any_order = true;
    cr_expect_eq(communicators_planned_bytes(&tensor), communicator);
    Mesh data = mesh_create((MeshShape){.data = 512}, 0, NULL);
    cr_expect_eq(communicators_planned_bytes(&data), communicator);
    Mesh first_stage = mesh_create((MeshShape){.pipeline = 4}, 0, NULL);
    cr_expect_eq(communicators_planned_bytes(&first_stage), communicator + peer);
    first_stage.has_tied_weights_with = (const bool[]){true, false, false, true};
    cr_expect_eq(communicators_planned_bytes(&first_stage), communicator + 2 * peer);
}
