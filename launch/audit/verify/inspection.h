/* One pass over a run or a checkpoint, which goes on after a fault so as to list them all. */
#pragma once

#include "launch/audit/dossier/stretches.h"
#include "launch/audit/scope.h"

enum { MOST_LISTED_FAULTS = 1000 };

/* What does not apply is zero. */
typedef struct {
    const char *file, *key;
    int64_t step, last_step;
    const char *message;
} Fault;

typedef struct {
    Pool *pool;
    Log *log;
    Backend *host;
    const Dossier *dossier;

    Fault *faults;
    int listed;
    int64_t fault_count;
    Names notes; /* of what is no fault, such as a part that nothing vouches for */
    Scope scope;
    int checkpoints;
    int64_t files, bytes, steps;
    bool has_strays, has_gaps, lock_was_compared;
    json_t *sound_assets; /* for saved_check_assets */
} Inspection;

PRINTF_LIKE(3) void fault_add(Inspection *inspection, Fault fault, const char *format, ...);
PRINTF_LIKE(2) void note_add(Inspection *inspection, const char *format, ...);

/* A fault at a key of a manifest. The message follows the key, or with NULL stands alone. */
PRINTF_LIKE(4)
void manifest_fault(Inspection *inspection, const Saved *saved, const char *key, const char *format, ...);

/* All of the below, in order. */
void inspection_run(Inspection *inspection);

/* A whole checkpoint's files, its tensors, and whether its manifest agrees with itself. */
void checkpoint_inspect(Inspection *inspection, const Saved *saved);

/* Whether it follows from the whole checkpoint before it in the run, which may be NULL. */
void link_inspect(Inspection *inspection, const Saved *saved, const Saved *before);

/* Whether a run's resolved recipe and its lock tell the newest checkpoint's story. */
void run_files_inspect(Inspection *inspection);

/* Against the recipe and the checkpoints. */
void metrics_inspect(Inspection *inspection);
