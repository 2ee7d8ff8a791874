/* A replay in progress. `subject.c` finds what is to be replayed, `layout.c` and `evaluation.c` how, and `course.c`
 * takes the steps. `checkpoints.c` and `assets.c` compare what the run stored, `causes.c` explains a difference, and
 * `reach.c` says what has been proved. Functions that take an error are collective, unless they say otherwise. */
#pragma once

#include "launch/audit/dossier/lines.h"
#include "launch/audit/dossier/stretches.h"
#include "launch/audit/scope.h"
#include "launch/common/program.h"
#include "models/training/learner.h"

typedef struct {
    const char *run;
    Names overrides;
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
} Cause;

/* Every rank has the outcome; only rank 0 has the rest. */
typedef struct {
    ReplayOutcome outcome;
    int64_t agreeing_steps, identical_steps;
    double worst_error;          /* relative, of the steps that agree */
    StepList without_validation; /* whose recorded validation losses could not be checked */

    /* Of the checkpoints that were passed. */
    StepList vouched, without_tensors, pruned;
    StepList without_assets; /* those of the first two whose assets could not be made again */

    /* Of the step that differs or cannot be verified. */
    int64_t step;
    json_t *recorded, *replayed; /* its lines, or NULL */
    Names keys;                  /* on which they disagree */
    bool has_other_held_out_data;
    Cause cause;
    Names reasons;
} Finding;

typedef struct {
    const Session *session;
    Pool *pool;
    const ReplaySettings *settings;
    Dossier dossier;
    Recipe recorded; /* the resolved recipe, without the auditor's changes */
    Job job;
    bool layout_is_asked, numerics_are_asked, evaluation_is_asked;

    Start start;
    const char *start_name;
    const char *trusted; /* the checkpoint or the model that the first step starts from, or NULL for the seed */
    int64_t first_step, last_step;
    double recorded_seconds;
    const char *first_fingerprint; /* of the weights that `model.from` gave here, or NULL */
    Plan plan;
    json_t *sound_assets; /* for saved_check_assets */
    Finding finding;
} Replay;

/* Opens the run, chooses the steps and where they start from, and loads the data. */
MUST_CHECK bool subject_open(Replay *replay, Error *error);

/* Makes one of the run's own checkpoints the start. */
MUST_CHECK bool subject_start_at(Replay *replay, const Saved *saved, Error *error);

/* Plans the steps from the start on. */
MUST_CHECK bool layout_plan(Replay *replay, Error *error);

/* Whether the plan must give a step the recorded bits, from the recorded state. */
bool layout_reproduces(const Replay *replay, int64_t step);

/* Whether it does not, and one made for that step might. */
bool layout_should_change(const Replay *replay, int64_t step);

/* How to evaluate one step. */
typedef struct {
    bool evaluates;
    int64_t max_sequences;
    bool is_due;         /* the run must have evaluated it, if it had held-out data */
    bool is_binding;     /* otherwise how the run evaluated it is lost, and another loss is no fault */
    bool has_other_data; /* than the run had held out at the time */
} StepEvaluation;

/* On one rank. `line` is the run's for the step. Fills `left_out`, which has an item for each source. */
StepEvaluation evaluation_choose(const Replay *replay, int64_t step, const json_t *line, bool *left_out);

/* Takes the learner's next step. */
MUST_CHECK bool evaluation_step(Replay *replay, Learner *learner, StepEvaluation evaluation, const bool *left_out,
                                StepRecord *record, Error *error);

/* Collective. Compares one of the run's checkpoints with the learner, which has just taken that step, and adds the
 * result to the finding. False if that ends the replay. */
bool checkpoint_compare(Replay *replay, const Learner *learner, const Saved *listed, bool with_tensors);

/* On one rank. Fails if a whole checkpoint's assets are not those that its recipe gives. If that cannot be told, it
 * passes, and `*is_proved` is false. */
MUST_CHECK bool assets_check(Pool *pool, const Replay *replay, const Saved *saved, bool *is_proved, Error *error);

/* Fills in the finding. It fails only if the replay itself does. */
MUST_CHECK bool course_run(Replay *replay, Error *error);

/* Ends the replay at a step, with one reason. */
void finding_conclude(Replay *replay, ReplayOutcome outcome, int64_t step, Cause cause, const char *reason);

/* Gives the finding's step the causes that fit the keys on which it differs. */
void causes_find(Replay *replay);

/* All in which this replay's inputs are not the recorded ones, whether or not a step has shown it. */
Names causes_latent(const Replay *replay);

Scope reach_describe(const Replay *replay);
