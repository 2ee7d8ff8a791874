/* A replay in progress. `subject.c` finds what is to be replayed, `layout.c` how, `course.c` takes the steps, and
 * `causes.c` explains a difference. Functions that take an error are collective. */
#pragma once

#include "launch/audit/dossier/dossier.h"
#include "launch/audit/dossier/lines.h"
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
    int64_t agreeing_steps;
    double worst_error; /* relative, of the steps that agree */

    /* Of the step that differs or cannot be verified. */
    int64_t step;
    json_t *recorded, *replayed; /* its lines, or NULL */
    Names keys;                  /* on which they disagree */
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
    bool layout_is_asked, numerics_are_asked;

    Start start;
    const char *start_name;
    int64_t last_step;
    double recorded_seconds;
    const char *first_fingerprint; /* of the weights that `model.from` gave here, or NULL */
    Plan plan;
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

/* Fills in the finding. It fails only if the replay itself does. */
MUST_CHECK bool course_run(Replay *replay, Error *error);

/* Ends the replay at a step, with one reason. */
void finding_conclude(Replay *replay, ReplayOutcome outcome, int64_t step, Cause cause, const char *reason);

/* Gives the finding's step the causes that fit the keys on which it differs. */
void causes_find(Replay *replay);

/* All in which this replay's inputs are not the recorded ones, whether or not a step has shown it. */
Names causes_latent(const Replay *replay);
