/* Builds one rank's table of the 1F1B or the interleaved schedule. */
#include "parallel/axes/pipeline_schedule.h"

static const ScheduleOp no_op = {.present = false};

static void action_add(Pool *pool, PipelineSchedule *schedule, ScheduleOp run, ScheduleOp receive)
{
    if (run.present || receive.present)
        POOL_APPEND(pool, schedule->actions, schedule->count, ((ScheduleAction){run, receive}));
}

/* A rank warms up with as many forward passes as fill the ranks after it, and then alternates. */
static PipelineSchedule schedule_1f1b(Pool *pool, Axis pipeline, int64_t micro_batches)
{
    PipelineSchedule schedule = {0};
    int64_t max_in_flight = pipeline.size - pipeline.index;
    int64_t forwards = 0;
    int64_t backwards = 0;
    ScheduleOp previous = no_op;
    while (backwards < micro_batches) {
        ScheduleOp next = {.present = true};
        if (forwards < micro_batches && forwards - backwards < max_in_flight) {
            next.direction = FORWARD;
            next.micro_batch = forwards++;
        } else {
            next.direction = BACKWARD;
            next.micro_batch = backwards++;
        }
        /* With too few micro-batches for a steady state, the next rank does not pair this send with its own. */
        bool is_first_backward = next.direction == BACKWARD && next.micro_batch == 0;
        if (is_first_backward && micro_batches < max_in_flight) {
            action_add(pool, &schedule, previous, no_op);
            previous = no_op;
        }
        action_add(pool, &schedule, previous, next);
        previous = next;
    }
    action_add(pool, &schedule, previous, no_op);
    return schedule;
}

/* Returns the op at `index` among those of one direction. Micro-batches go in groups of one for each pipeline rank, and
 * a group passes through all virtual stages before the next group begins. */
static ScheduleOp interleaved_op(const Mesh *mesh, int64_t micro_batches, Direction direction, int64_t index)
{
    if (index < 0 || index >= micro_batches * mesh->virtual_stages)
        return no_op;
    int64_t ranks = mesh->pipeline.size;
    int64_t group = index / ranks / mesh->virtual_stages;
    int stages_passed = (int)(index / ranks % mesh->virtual_stages);
    return (ScheduleOp){
        .present = true,
        .direction = direction,
        .virtual_stage = direction == FORWARD ? stages_passed : mesh->virtual_stages - 1 - stages_passed,
        .micro_batch = group * ranks + index % ranks,
    };
}

/* All ranks go through the same rounds, each of a forward and a backward op. What one rank sends in a round, its
 * neighbour needs in the next, so each exchange travels while the op in the other direction computes. */
static PipelineSchedule schedule_interleaved(Pool *pool, const Mesh *mesh, int64_t micro_batches, bool has_backward)
{
    PipelineSchedule schedule = {0};
    int64_t ranks = mesh->pipeline.size;
    int64_t first_round[] = {
        [FORWARD] = mesh->pipeline.index,
        [BACKWARD] = (mesh->virtual_stages + 1) * ranks - 2 - mesh->pipeline.index,
    };
    int64_t round_count = first_round[BACKWARD] + micro_batches * mesh->virtual_stages;
    Direction last_direction = has_backward ? BACKWARD : FORWARD;
    for (int64_t round = -1; round < round_count; round++) {
        for (Direction direction = FORWARD; direction <= last_direction; direction++) {
            int64_t index = round - first_round[direction];
            ScheduleOp run = interleaved_op(mesh, micro_batches, direction, index);
            ScheduleOp receive = interleaved_op(mesh, micro_batches, direction, index + 1);
            action_add(pool, &schedule, run, receive);
        }
    }
    return schedule;
}

/* A micro-batch takes a slot when the input of its forward pass is received, and frees it after its backward pass. */
static void slots_assign(Pool *pool, const Mesh *mesh, int64_t micro_batches, PipelineSchedule *schedule)
{
    int64_t stages = mesh->virtual_stages;
    int64_t *slot_of = POOL_NEW(pool, int64_t, micro_batches * stages); /* [micro_batches, virtual stages] */
    int64_t *free_slots = POOL_NEW(pool, int64_t, micro_batches * stages);
    int64_t free_count = 0;
    for (int64_t i = 0; i < schedule->count; i++) {
        ScheduleOp *run = &schedule->actions[i].run;
        run->slot = slot_of[run->micro_batch * stages + run->virtual_stage];
        if (run->present && run->direction == BACKWARD)
            free_slots[free_count++] = run->slot;

        ScheduleOp *receive = &schedule->actions[i].receive;
        int64_t *slot = &slot_of[receive->micro_batch * stages + receive->virtual_stage];
        if (receive->present && receive->direction == FORWARD)
            *slot = free_count ? free_slots[--free_count] : schedule->slot_count++;
        receive->slot = *slot;
    }
}

PipelineSchedule pp_schedule_training(Pool *pool, const Mesh *mesh, int64_t micro_batches)
{
    ASSERT(mesh->virtual_stages == 1 || micro_batches % mesh->pipeline.size == 0);
    PipelineSchedule schedule = mesh->virtual_stages == 1 ? schedule_1f1b(pool, mesh->pipeline, micro_batches)
                                                          : schedule_interleaved(pool, mesh, micro_batches, true);
    slots_assign(pool, mesh, micro_batches, &schedule);
    return schedule;
}

PipelineSchedule pp_schedule_evaluation(Pool *pool, const Mesh *mesh, int64_t micro_batches, int64_t slot_count)
{
    PipelineSchedule schedule = schedule_interleaved(pool, mesh, micro_batches, false);
    schedule.slot_count = slot_count;
    /* Each action runs what the one before it received, so the slots are used round-robin. */
    for (int64_t i = 0; i < schedule.count; i++) {
        schedule.actions[i].run.slot = (i + slot_count - 1) % slot_count;
        schedule.actions[i].receive.slot = i % slot_count;
    }
    return schedule;
}
