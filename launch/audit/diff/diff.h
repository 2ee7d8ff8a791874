/* A comparison in progress. `sides.c` opens the two sides, `settings.c`, `metrics.c` and `states.c` each compare a
 * part of them, and `print.c` gives the result. */
#pragma once

#include "launch/audit/common/coverage.h"
#include "launch/audit/diff/tensors.h"
#include "launch/audit/run_reader/config_diff.h"

typedef struct {
    const Session *session;
    Pool *pool;
    DiffSide sides[2];
    bool has_models; /* both sides' are open */
    Error damage;    /* why they cannot be compared in full, if so */

    ConfigDiff configs;
    int64_t agreeing_steps, last_agreeing_step; /* that both have metrics for */
    int64_t incomparable_validations;           /* of those, the steps that they evaluated in other ways */
    int64_t first_differing_step;               /* or 0 */
    ConfigDiff metrics;
    bool has_tensors;
    TensorDiff tensors;
    StringList notes;
} Diff;

/* Opens the sides, and where it can their models. Only bad input fails; damage is noted. */
MUST_CHECK bool diff_open_sides(Diff *diff, const char *const paths[2], Error *error);

/* Whether both come from training, and so have recipes, metrics and moments. */
static inline bool diff_has_recipes(const Diff *diff)
{
    return diff->sides[0].is_trained && diff->sides[1].is_trained;
}

static inline void diff_note(Diff *diff, const char *note)
{
    POOL_APPEND(diff->pool, diff->notes.items, diff->notes.count, note);
}

MUST_CHECK bool diff_compare_configs(Diff *diff, Error *error);
void diff_compare_metrics(Diff *diff);

/* Whether nothing that bears on the results differs. */
bool diff_is_same(const Diff *diff);
void diff_print(const Diff *diff);
