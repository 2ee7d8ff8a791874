/* One pass over a run or a checkpoint, which goes on after a fault so as to list them all. */
#pragma once

#include "launch/audit/common/coverage.h"
#include "launch/audit/run_reader/lineage.h"

enum { MAX_LISTED_FAULTS = 1000 };

/* What does not apply is zero. */
typedef struct {
    const char *file, *key;
    int64_t step, last_step;
    const char *message;
} VerifyFault;

typedef struct {
    Pool *pool;
    Log *log;
    Backend *host;
    const RunReader *run;

    VerifyFault *faults;
    int listed_faults;
    int64_t fault_count;
    StringList notes; /* of what is no fault, such as a part that nothing vouches for */
    Coverage coverage;
    int checkpoints;
    int64_t files, bytes, steps;
    bool has_unlisted_files, has_pruned_parents, lock_was_compared;
    json_t *checked_assets; /* for saved_check_assets */
} Verifier;

PRINTF_LIKE(3) void verifier_add_fault(Verifier *inspection, VerifyFault fault, const char *format, ...);
PRINTF_LIKE(2) void verifier_add_note(Verifier *inspection, const char *format, ...);

/* A fault at a key of a manifest. The message follows the key, or with NULL stands alone. */
PRINTF_LIKE(4)
void verifier_add_manifest_fault(Verifier *inspection, const RunCheckpoint *saved, const char *key, const char *format,
                                 ...);

/* All of the below, in order. */
void verify_all(Verifier *inspection);

/* A whole checkpoint's files, its tensors, and whether its manifest agrees with itself. */
void verify_checkpoint(Verifier *inspection, const RunCheckpoint *saved);

/* Whether it follows from the whole checkpoint before it in the run, which may be NULL. */
void verify_parent_link(Verifier *inspection, const RunCheckpoint *saved, const RunCheckpoint *before);

/* Whether a run's resolved recipe and its lock tell the newest checkpoint's story. */
void verify_run_files(Verifier *inspection);

/* Against the recipe and the checkpoints. */
void verify_metrics(Verifier *inspection);
