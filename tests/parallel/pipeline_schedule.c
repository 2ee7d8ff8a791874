/* The 1F1B and the interleaved schedule: their order, and that no rank waits for ever. */
#include "parallel/axes/pipeline_schedule.h"

#include "tests/support/suite.h"

SUITE(pipeline_schedule);

enum { MAX_RANKS = 6, MAX_VIRTUAL_STAGES = 4, MAX_GROUPS = 9, NO_STAGE = -1 };

typedef struct {
    int ranks, virtual_stages, micro_batches;
} PipelineShape;

static PipelineSchedule schedule_of(PipelineShape shape, int rank)
{
    Mesh mesh = mesh_create((MeshShape){.pipeline = shape.ranks, .virtual_stages = shape.virtual_stages}, rank, NULL);
    return pp_schedule_training(test_pool(), &mesh, shape.micro_batches);
}

/* F2 is the forward pass of micro-batch 2, and B2' its backward pass on the second virtual stage. */
static const char *schedule_text(PipelineSchedule schedule)
{
    const char *text = "";
    for (int64_t i = 0; i < schedule.count; i++) {
        ScheduleOp op = schedule.actions[i].run;
        if (op.present)
            text = pool_format(test_pool(), "%s%c%d%s", text, op.direction == FORWARD ? 'F' : 'B', (int)op.micro_batch,
                               op.virtual_stage ? "'" : "");
    }
    return text;
}

Test(pipeline_schedule, in_1f1b_a_rank_warms_up_only_to_fill_the_ranks_after_it)
{
    PipelineShape shape = {.ranks = 3, .virtual_stages = 1, .micro_batches = 4};
    static const char *const expected[] = {"F0F1F2B0F3B1B2B3", "F0F1B0F2B1F3B2B3", "F0B0F1B1F2B2F3B3"};
    for (int rank = 0; rank < shape.ranks; rank++) {
        cr_expect_str_eq(schedule_text(schedule_of(shape, rank)), expected[rank]);
        cr_expect_eq(schedule_of(shape, rank).slot_count, shape.ranks - rank);
    }
}

Test(pipeline_schedule, interleaved_micro_batches_pass_the_virtual_stages_in_groups)
{
    PipelineShape shape = {.ranks = 2, .virtual_stages = 2, .micro_batches = 4};
    cr_expect_str_eq(schedule_text(schedule_of(shape, 0)), "F0F1F0'F1'F2B0'F3B1'F2'B0F3'B1B2'B3'B2B3");
    cr_expect_str_eq(schedule_text(schedule_of(shape, 1)), "F0F1F0'B0'F1'B1'F2B0F3B1F2'B2'F3'B3'B2B3");
}

/* A rank on a network that buffers nothing: it goes on only once its send and its receive have met their peers'. */
typedef struct {
    PipelineSchedule schedule;
    int64_t action; /* the one that it is at */
    bool has_computed, send_pending, receive_pending;
} SimulatedRank;

typedef struct {
    PipelineShape shape;
    SimulatedRank ranks[MAX_RANKS];
} Simulation;

/* Returns the global stage that lies `steps` after a rank's op in that op's direction, or NO_STAGE. */
static int stage_after(PipelineShape shape, int rank, ScheduleOp op, int steps)
{
    int stage = op.virtual_stage * shape.ranks + rank + (op.direction == FORWARD ? steps : -steps);
    return op.present && stage >= 0 && stage < shape.ranks * shape.virtual_stages ? stage : NO_STAGE;
}

/* The send goes through only if the peer is waiting to receive exactly that op's input. */
static bool send_try(Simulation *simulation, int rank, ScheduleOp op)
{
    int stage = stage_after(simulation->shape, rank, op, 1);
    int peer_rank = stage % simulation->shape.ranks;
    SimulatedRank *peer = &simulation->ranks[peer_rank];
    if (!peer->receive_pending)
        return false;
    ScheduleOp wanted = peer->schedule.actions[peer->action].receive;
    if (stage_after(simulation->shape, peer_rank, wanted, 0) != stage || wanted.direction != op.direction ||
        wanted.micro_batch != op.micro_batch)
        return false;
    simulation->ranks[rank].send_pending = false;
    peer->receive_pending = false;
    return true;
}

/* Returns whether the rank could do anything. */
static bool rank_advance(Simulation *simulation, int rank)
{
    SimulatedRank *own = &simulation->ranks[rank];
    if (own->action == own->schedule.count)
        return false;
    ScheduleAction action = own->schedule.actions[own->action];
    if (!own->has_computed) {
        own->has_computed = true;
        own->send_pending = stage_after(simulation->shape, rank, action.run, 1) != NO_STAGE;
        own->receive_pending = stage_after(simulation->shape, rank, action.receive, -1) != NO_STAGE;
        return true;
    }
    if (own->send_pending)
        return send_try(simulation, rank, action.run);
    if (own->receive_pending)
        return false;
    own->action++;
    own->has_computed = false;
    return true;
}

static void expect_no_deadlock(PipelineShape shape)
{
    Simulation simulation = {.shape = shape};
    for (int rank = 0; rank < shape.ranks; rank++)
        simulation.ranks[rank].schedule = schedule_of(shape, rank);
    bool any_advanced = true;
    while (any_advanced) {
        any_advanced = false;
        for (int rank = 0; rank < shape.ranks; rank++)
            any_advanced |= rank_advance(&simulation, rank);
    }
    for (int rank = 0; rank < shape.ranks; rank++)
        cr_assert_eq(simulation.ranks[rank].action, simulation.ranks[rank].schedule.count,
                     "%d ranks, %d virtual stages, %d micro-batches", shape.ranks, shape.virtual_stages,
                     shape.micro_batches);
}

Test(pipeline_schedule, no_schedule_deadlocks_on_a_network_without_buffers)
{
    for (int ranks = 2; ranks <= MAX_RANKS; ranks++) {
        for (int stages = 1; stages <= MAX_VIRTUAL_STAGES; stages++) {
            int group_size = stages > 1 ? ranks : 1;
            for (int groups = 1; groups <= MAX_GROUPS; groups++)
                expect_no_deadlock(
                    (PipelineShape){.ranks = ranks, .virtual_stages = stages, .micro_batches = groups * group_size});
        }
    }
}
