/* The reward commands of a run. Rank 0 runs them, while the other ranks wait. Every call is collective. */
#pragma once

#include "models/training/rewards/reward_command.h"
#include "models/training/rewards/samples.h"
#include "optim/curriculum.h"
#include "parallel/world.h"

typedef struct {
    const World *world;
    const Curriculum *curriculum;
    bool (*stop_is_requested)(void *context); /* a request on one rank counts for all */
    void *context;

    /* command_scorer_open sets the rest. */
    RewardCommand **commands; /* [stages], on rank 0; stages with the same command share it */
    int stage_end;            /* no stage from this one on has a command that is running */
    bool has_failed;          /* a command has, or a wait for one was given up with ERROR_INTERRUPTED */
} CommandScorer;

/* Starts the command of every stage within `steps`, so that a broken one is found long before its stage. */
MUST_CHECK bool command_scorer_open(Pool *pool, Log *log, CommandScorer *scorer, Range steps, Error *error);

/* Fails if a command that this step or a later one needs has ended, or has printed something unasked. */
MUST_CHECK bool command_scorer_check(CommandScorer *scorer, int64_t step, Error *error);

SampleHooks command_scorer_hooks(CommandScorer *scorer);
