#include "parallel/schedule.h"

Schedule schedule_1f1b(Pool *pool, Axis pipeline, int64_t micro_batches)
{
    Schedule schedule = {
        .actions = POOL_NEW(pool, Action, 2 * micro_batches),
        .in_flight = min_i64(pipeline.size - pipeline.index, micro_batches),
    };
    for (int64_t started = 0, ended = 0; ended < micro_batches;) {
        bool has_room = started < micro_batches && started - ended < schedule.in_flight;
        schedule.actions[schedule.count++] = has_room ? (Action){FORWARD, started++} : (Action){BACKWARD, ended++};
    }
    /* With too few micro-batches to fill the stages after it, a stage never meets them in step. */
    schedule.actions[schedule.in_flight - 1].sends_alone = schedule.in_flight < pipeline.size - pipeline.index;
    return schedule;
}
