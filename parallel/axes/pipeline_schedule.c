#include "parallel/axes/pipeline_schedule.h"

static void action_add(Pool *pool, PipelineSchedule *schedule, ScheduleOp run, ScheduleOp receive)
{
    if (run.present || receive.present)
        POOL_APPEND(pool, schedule->actions, schedule->count, ((ScheduleAction){run, receive}));
}

/* A rank runs ahead only as far as it takes to fill the ranks after it, and then alternates. */
static PipelineSchedule schedule_1f1b(Pool *pool, Axis pipeline, int64_t micro_batches)
{
    PipelineSchedule schedule = {0};
    int64_t ahead = pipeline.size - pipeline.index;
    ScheduleOp last = {0};
    for (int64_t started = 0, ended = 0; ended < micro_batches;) {
        bool has_room = started < micro_batches && started - ended < ahead;
        /* With too few micro-batches to fill the ranks after it, a rank never meets them in step. */
        if (!has_room && !ended && micro_batches < ahead) {
            action_add(pool, &schedule, last, (ScheduleOp){0});
            last = (ScheduleOp){0};
        }
        ScheduleOp next = {
            .present = true, .direction = has_room ? FORWARD : BACKWARD, .micro_batch = has_room ? started++ : ended++};
        action_add(pool, &schedule, last, next);
        last = next;
    }
    action_add(pool, &schedule, last, (ScheduleOp){0});
    return schedule;
}

/* Micro-batches go in groups of one for each rank, and a group ends its laps before the next begins. */
static ScheduleOp turn_at(const Mesh *mesh, int64_t micro_batches, Direction direction, int64_t index)
{
    int64_t ranks = mesh->pipeline.size;
    if (index < 0 || index >= micro_batches * mesh->virtual_stages)
        return (ScheduleOp){0};
    int lap = (int)(index / ranks % mesh->virtual_stages);
    return (ScheduleOp){.present = true,
                        .direction = direction,
                        .virtual_stage = direction == FORWARD ? lap : mesh->virtual_stages - 1 - lap,
                        .micro_batch = index / ranks / mesh->virtual_stages * ranks + index % ranks};
}

/* All ranks go through the same rounds, of a forward and a backward turn. What one sends in a round, its neighbour
 * needs in the next, so each exchange travels while the turn in the other direction computes. */
static PipelineSchedule schedule_in_rounds(Pool *pool, const Mesh *mesh, int64_t micro_batches, bool trains)
{
    PipelineSchedule schedule = {0};
    int64_t ranks = mesh->pipeline.size;
    int64_t first_round[] = {
        [FORWARD] = mesh->pipeline.index, [BACKWARD] = (mesh->virtual_stages + 1) * ranks - 2 - mesh->pipeline.index};
    for (int64_t round = -1; round < first_round[BACKWARD] + micro_batches * mesh->virtual_stages; round++)
        for (Direction way = FORWARD; way <= (trains ? BACKWARD : FORWARD); way++)
            action_add(pool, &schedule, turn_at(mesh, micro_batches, way, round - first_round[way]),
                       turn_at(mesh, micro_batches, way, round + 1 - first_round[way]));
    return schedule;
}

static int64_t *flight_of(int64_t *flights, const Mesh *mesh, ScheduleOp turn)
{
    return &flights[turn.micro_batch * mesh->virtual_stages + turn.virtual_stage];
}

PipelineSchedule pp_schedule_training(Pool *pool, const Mesh *mesh, int64_t micro_batches)
{
    ASSERT(mesh->virtual_stages == 1 || micro_batches % mesh->pipeline.size == 0);
    PipelineSchedule schedule = mesh->virtual_stages == 1 ? schedule_1f1b(pool, mesh->pipeline, micro_batches)
                                                          : schedule_in_rounds(pool, mesh, micro_batches, true);
    int64_t *flights = POOL_NEW(pool, int64_t, micro_batches * mesh->virtual_stages);
    int64_t *spare = POOL_NEW(pool, int64_t, micro_batches * mesh->virtual_stages);
    int64_t spare_count = 0;
    for (ScheduleAction *action = schedule.actions; action < schedule.actions + schedule.count; action++) {
        action->run.slot = *flight_of(flights, mesh, action->run);
        if (action->run.present && action->run.direction == BACKWARD)
            spare[spare_count++] = action->run.slot;
        if (action->receive.present && action->receive.direction == FORWARD)
            *flight_of(flights, mesh, action->receive) = spare_count ? spare[--spare_count] : schedule.slot_count++;
        action->receive.slot = *flight_of(flights, mesh, action->receive);
    }
    return schedule;
}

PipelineSchedule pp_schedule_evaluation(Pool *pool, const Mesh *mesh, int64_t micro_batches, int64_t flights)
{
    PipelineSchedule schedule = schedule_in_rounds(pool, mesh, micro_batches, false);
    schedule.slot_count = flights;
    for (int64_t i = 0; i < schedule.count; i++) {
        schedule.actions[i].run.slot = (i + flights - 1) % flights;
        schedule.actions[i].receive.slot = i % flights;
    }
    return schedule;
}
