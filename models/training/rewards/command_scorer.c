/* Rank 0 waits for a command in short slices, after each of which the ranks confer. So no watchdog takes it for
 * stalled, and a signal can stop the run. */
#include "models/training/rewards/command_scorer.h"

#define SLICE_SECONDS 0.1

/* The highest that any rank has counts. */
typedef enum { WAIT_GOES_ON, WAIT_GIVEN_UP, WAIT_DONE } WaitStatus;

static const RewardConfig *stage_reward(const CommandScorer *scorer, int64_t stage)
{
    return &scorer->curriculum->stages[stage].objective.reward;
}

static bool commands_are_equal(Pool *pool, const RewardConfig *a, const RewardConfig *b)
{
    bool equal =
        a->command->count == b->command->count && strcmp(reward_directory(pool, a), reward_directory(pool, b)) == 0;
    for (int i = 0; equal && i < a->command->count; i++)
        equal = strcmp(a->command->children[i]->text, b->command->children[i]->text) == 0;
    return equal;
}

static bool stage_command_start(Pool *pool, Log *log, CommandScorer *scorer, int64_t stage, Error *error)
{
    for (int64_t earlier = 0; earlier < stage; earlier++) {
        if (scorer->commands[earlier] &&
            commands_are_equal(pool, stage_reward(scorer, earlier), stage_reward(scorer, stage))) {
            scorer->commands[stage] = scorer->commands[earlier];
            return true;
        }
    }
    return reward_command_start(pool, log, stage_reward(scorer, stage), &scorer->commands[stage], error);
}

bool command_scorer_open(Pool *pool, Log *log, CommandScorer *scorer, Range steps, Error *error)
{
    const Curriculum *curriculum = scorer->curriculum;
    scorer->commands = POOL_NEW(pool, RewardCommand *, curriculum->count);
    int last = curriculum_locate(curriculum, range_end(steps) - 1).stage;
    bool ok = true;
    for (int stage = curriculum_locate(curriculum, steps.first).stage; stage <= last; stage++) {
        if (!stage_reward(scorer, stage)->command)
            continue;
        scorer->stage_end = stage + 1;
        if (ok && scorer->world->rank == 0)
            ok = stage_command_start(pool, log, scorer, stage, error);
    }
    return world_all_ok(scorer->world, ok, error);
}

/* `error` is rank 0's. The signal that asks for a stop may have ended the command too, so a stop is the cause if any.
 */
static bool scorer_fail(CommandScorer *scorer, Error *error)
{
    scorer->has_failed = true;
    if (!world_max(scorer->world, scorer->stop_is_requested(scorer->context)))
        return world_all_ok(scorer->world, scorer->world->rank != 0, error);
    error_set(error, ERROR_INTERRUPTED, "stopped by a signal while waiting for the reward command");
    return false;
}

bool command_scorer_check(CommandScorer *scorer, int64_t step, Error *error)
{
    int stage = curriculum_locate(scorer->curriculum, step).stage;
    if (stage >= scorer->stage_end)
        return true;
    bool ok = true;
    for (; ok && stage < scorer->stage_end; stage++)
        ok = !scorer->commands[stage] || reward_command_check_idle(scorer->commands[stage], error);
    return world_min(scorer->world, ok) || scorer_fail(scorer, error);
}

/* `command` is NULL on all ranks but the first. */
static WaitStatus answers_wait(const CommandScorer *scorer, RewardCommand *command, Error *error)
{
    WaitStatus status = WAIT_GOES_ON;
    while (status == WAIT_GOES_ON) {
        bool is_done = false;
        bool has_failed = command && !reward_command_poll(command, SLICE_SECONDS, &is_done, error);
        if (has_failed || scorer->stop_is_requested(scorer->context))
            status = WAIT_GIVEN_UP;
        status = (WaitStatus)world_max(scorer->world, is_done ? WAIT_DONE : status);
    }
    return status;
}

static bool samples_score(void *context, Samples *samples, Error *error)
{
    CommandScorer *scorer = context;
    /* Anything that it printed since its last answer would pass for the first of these. */
    if (!command_scorer_check(scorer, samples->step, error))
        return false;
    RewardCommand *command = scorer->commands[curriculum_locate(scorer->curriculum, samples->step).stage];
    Pool pool = {0};
    if (command)
        reward_command_ask(command, (RewardRequest){.lines = samples_command_lines(&pool, samples),
                                                    .count = samples->count,
                                                    .rewards = samples->rewards,
                                                    .timeout = samples->objective->reward.timeout});
    WaitStatus status = answers_wait(scorer, command, error);
    pool_free(&pool);
    return status == WAIT_DONE || scorer_fail(scorer, error);
}

SampleHooks command_scorer_hooks(CommandScorer *scorer)
{
    return (SampleHooks){.score = samples_score, .context = scorer};
}
