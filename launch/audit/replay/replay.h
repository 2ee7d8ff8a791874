/* A replay in progress. `subject.c` finds what is to be replayed, `layout.c` and `evaluation.c` how, and `course.c`
 * takes the steps. `checkpoints.c` and `assets.c` compare what the run stored, `causes.c` explains a difference, and
 * `reach.c` says what has been proved. Functions that take an error are collective, unless they say otherwise. */
#pragma once

#include "launch/audit/common/coverage.h"
#include "launch/audit/run_reader/lineage.h"
#include "launch/audit/run_reader/metrics_reader.h"
#include "launch/common/program.h"
#include "models/training/engine.h"

typedef struct {
    const char *run;
    StringList overrides;
    int64_t from, to, memory;
    double tolerance;
    bool dry_run;
} ReplaySettings;

typedef enum {
    OUTCOME_IDENTICAL,
    OUTCOME_WITHIN_TOLERANCE,
    OUTCOME_DIFFERS,
    OUTCOME_UNVERIFIABLE,
} ReplayOutcome;

typedef enum {
    CAUSE_UNKNOWN,
    CAUSE_RECIPE,
    CAUSE_DATA,
    CAUSE_OPERATOR,
    CAUSE_START,
    CAUSE_METRICS,
    CAUSE_CHECKPOINT,
} ReplayCause;

/* Every rank has the outcome; only rank 0 has the rest. */
typedef struct {
    ReplayOutcome outcome;
    int64_t agreeing_steps, identical_steps;
    double worst_error;          /* relative, of the steps that agree */
    StepList without_validation; /* whose recorded validation losses could not be checked */

    /* Of the checkpoints that were passed. */
    StepList matching_checkpoints, without_tensors, pruned;
    StepList without_assets; /* those of the first two whose assets could not be made again */

    /* Of the step that differs or cannot be verified. */
    int64_t step;
    json_t *recorded, *replayed; /* its lines, or NULL */
    StringList keys;             /* on which they disagree */
    bool has_other_held_out_data;
    ReplayCause cause;
    StringList reasons;
} ReplayResult;

typedef struct {
    const Session *session;
    Pool *pool;
    const ReplaySettings *settings;
    RunReader run;
    Recipe recorded_recipe; /* the resolved recipe, without the auditor's changes */
    TrainJob job;
    bool overrides_layout, overrides_numerics, overrides_validation;

    StartPoint start;
    const char *start_name;
    const char *trusted_start; /* the checkpoint or the model that the first step starts from, or NULL for the seed */
    int64_t first_step, last_step;
    double recorded_seconds;
    const char *first_fingerprint; /* of the weights that `model.from` gave here, or NULL */
    TrainPlan plan;
    json_t *checked_assets; /* for saved_check_assets */
    ReplayResult result;
} Replay;

/* Opens the run, chooses the steps and where they start from, and loads the data. */
MUST_CHECK bool replay_target_open(Replay *replay, Error *error);

/* Makes one of the run's own checkpoints the start. */
MUST_CHECK bool replay_target_start_at(Replay *replay, const RunCheckpoint *saved, Error *error);

/* Plans the steps from the start on. */
MUST_CHECK bool replay_layout_plan(Replay *replay, Error *error);

/* Whether the plan must give a step the recorded bits, from the recorded state. */
bool replay_layout_is_bitwise(const Replay *replay, int64_t step);

/* Whether it does not, and one made for that step might. */
bool replay_layout_should_change(const Replay *replay, int64_t step);

/* How to evaluate one step. */
typedef struct {
    bool evaluates;
    int64_t max_sequences;
    bool is_due;         /* the run must have evaluated it, if it had held-out data */
    bool is_binding;     /* otherwise how the run evaluated it is lost, and another loss is no fault */
    bool has_other_data; /* than the run had held out at the time */
} StepValidation;

/* On one rank. `line` is the run's for the step. Fills `left_out`, which has an item for each source. */
StepValidation replay_validation_choose(const Replay *replay, int64_t step, const json_t *line, bool *left_out);

/* Takes the learner's next step. */
MUST_CHECK bool replay_train_step(Replay *replay, TrainEngine *learner, StepValidation evaluation, const bool *left_out,
                                  StepMetrics *record, Error *error);

/* Collective. Compares one of the run's checkpoints with the learner, which has just taken that step, and adds the
 * result to the finding. False if that ends the replay. */
bool replay_compare_checkpoint(Replay *replay, const TrainEngine *learner, const RunCheckpoint *listed,
                               bool with_tensors);

/* On one rank. Fails if a whole checkpoint's assets are not those that its recipe gives. If that cannot be told, it
 * passes, and `*is_proved` is false. */
MUST_CHECK bool replay_check_assets(Pool *pool, const Replay *replay, const RunCheckpoint *saved, bool *is_proved,
                                    Error *error);

/* Fills in the finding. It fails only if the replay itself does. */
MUST_CHECK bool replay_loop_run(Replay *replay, Error *error);

/* Ends the replay at a step, with one reason. */
void replay_conclude(Replay *replay, ReplayOutcome outcome, int64_t step, ReplayCause cause, const char *reason);

/* Gives the finding's step the causes that fit the keys on which it differs. */
void replay_find_causes(Replay *replay);

/* All in which this replay's inputs are not the recorded ones, whether or not a step has shown it. */
StringList replay_changed_inputs(const Replay *replay);

Coverage replay_coverage(const Replay *replay);
