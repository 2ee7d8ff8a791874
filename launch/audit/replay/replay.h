/* Deterministic replay: training is reproducible, so an auditor trains a run's steps again and compares the bits.
 * target.c finds what to replay, layout.c and validation.c decide how, and loop.c takes the steps. checkpoints.c and
 * assets.c compare what the run stored, causes.c explains a difference, and coverage.c says what was proved. Functions
 * that take an error are collective, unless they say otherwise. */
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

/* These run from best to worst, so that ranks can agree on one by taking the maximum. */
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
    CAUSE_SAMPLES,
} ReplayCause;

/* Every rank has the outcome. Only rank 0 has the rest. */
typedef struct {
    ReplayOutcome outcome;
    int64_t agreeing_steps, identical_steps;
    double worst_error;             /* the largest relative error in the steps that agree */
    StepNumbers without_validation; /* steps whose recorded validation losses could not be checked */

    /* The GRPO steps that agree: those whose samples were drawn again or taken from the log, and of both kinds those
     * whose rewards were. */
    int64_t redrawn_steps, recalled_steps, command_steps;

    /* The checkpoints that the replay has passed. */
    StepNumbers matching_checkpoints;
    StepNumbers without_tensors; /* these match in all but their tensors, which could not be compared */
    StepNumbers without_assets;  /* those of both lists whose assets could not be derived again */
    StepNumbers pruned;          /* the run removed these meanwhile */

    /* The rest describes the step that differs or cannot be verified. */
    int64_t step;
    json_t *recorded, *replayed; /* its two lines of metrics, or NULL */
    StringList keys;             /* those in which the lines differ */
    bool has_other_held_out_data;
    ReplayCause cause;
    StringList reasons;
} ReplayResult;

typedef struct {
    const Session *session;
    Pool *pool;
    const ReplaySettings *settings;
    RunReader run;
    Recipe recorded_recipe; /* the run's resolved recipe, without the auditor's overrides */
    TrainJob job;           /* with the overrides */
    bool overrides_layout, overrides_numerics, overrides_validation; /* by --set */

    StartPoint start;
    const char *start_name;
    const char *trusted_start; /* the checkpoint or model that the first step starts from; NULL for the seed */
    int64_t first_step, last_step;
    double recorded_seconds;       /* how long the run took for these steps */
    int64_t post_training_tokens;  /* in those of them that are DPO's or GRPO's, by the metrics */
    const char *first_fingerprint; /* of the weights that `model.from` gave here, or NULL */
    TrainPlan plan;
    json_t *checked_assets; /* for run_checkpoint_check_assets */
    ReplayResult result;
} Replay;

/* Opens the run, chooses the steps and where they start from, and loads the data. */
MUST_CHECK bool replay_target_open(Replay *replay, Error *error);

/* Makes one of the run's own checkpoints the start. */
MUST_CHECK bool replay_target_start_at(Replay *replay, const RunCheckpoint *checkpoint, Error *error);

/* Chooses the numerics and the parallel layout for the steps from the start on. */
MUST_CHECK bool replay_layout_plan(Replay *replay, Error *error);

/* Returns whether the present plan must reproduce a step bit for bit, from the recorded state. */
bool replay_layout_is_bitwise(const Replay *replay, int64_t step);

/* Returns whether the present plan cannot do so, but a new one for that step might. */
bool replay_layout_should_change(const Replay *replay, int64_t step);

/* How to validate after one step. */
typedef struct {
    bool evaluates;
    int64_t max_sequences;
    bool is_due;         /* the run must have validated here, if it had held-out data */
    bool is_binding;     /* otherwise the run's settings of that time are lost, and another loss is no difference */
    bool has_other_data; /* the held-out data is not what the run had at the time */
} StepValidation;

/* Decides how to validate after a step, given the run's line of metrics for it. It fills `skipped_sources`, [source].
 * Not collective. */
StepValidation replay_validation_choose(const Replay *replay, int64_t step, const json_t *line, bool *skipped_sources);

/* Trains the engine's next step, and validates as chosen. */
MUST_CHECK bool replay_train_step(Replay *replay, TrainEngine *engine, StepValidation validation,
                                  const bool *skipped_sources, StepMetrics *record, Error *error);

/* Answers the prompts in the line of the step that the engine has just taken, which only rank 0 has, and gives the
 * record the replies. replay_train_step answers none. */
MUST_CHECK bool replay_replies_generate(Pool *pool, const Replay *replay, TrainEngine *engine, const json_t *line,
                                        StepMetrics *record, Error *error);

/* Returns whether the line of a step whose validation was due has fewer replies than the run then had prompts. */
bool replay_replies_are_missing(const Replay *replay, int64_t step, const json_t *line);

/* Compares one of the run's checkpoints with the engine, which has just taken that step, and adds to the result.
 * Returns false if that ends the replay. Collective. */
bool replay_compare_checkpoint(Replay *replay, const TrainEngine *engine, const RunCheckpoint *listed,
                               bool with_tensors);

/* Fails if a full checkpoint's assets are not those that its recipe gives. If that cannot be told, it passes, and
 * `*is_proved` is false. Not collective. */
MUST_CHECK bool replay_check_assets(Pool *pool, const Replay *replay, const RunCheckpoint *checkpoint, bool *is_proved,
                                    Error *error);

/* Replays the steps and fills in the result. It fails only if the replay itself does, and not on a difference. */
MUST_CHECK bool replay_loop_run(Replay *replay, Error *error);

/* Ends the replay at a step, and adds a reason to the result. */
void replay_conclude(Replay *replay, ReplayOutcome outcome, int64_t step, ReplayCause cause, const char *reason);

/* Adds to the result the causes that can explain the keys in which its step differs. */
void replay_find_causes(Replay *replay);

/* Lists every way in which this replay's inputs are not the recorded ones, whether or not a step has shown it. */
StringList replay_changed_inputs(const Replay *replay);

/* Says what the result proves, and what it leaves unchecked. */
Coverage replay_coverage(const Replay *replay);
