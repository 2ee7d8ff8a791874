/* minx-audit verify goes once through a run or a checkpoint. It goes on after a failed check, which its output calls a
 * fault, so as to list them all. */
#pragma once

#include "launch/audit/common/coverage.h"
#include "launch/audit/run_reader/lineage.h"

enum { MAX_LISTED_FAULTS = 1000 };

/* A member that does not apply is zero. */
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
    int listed_faults; /* at most MAX_LISTED_FAULTS of fault_count */
    int64_t fault_count;
    StringList notes; /* remarks that are no faults, such as a file that no digest covers */
    Coverage coverage;
    int checkpoints; /* this and the next three count what has been checked */
    int64_t files, bytes, steps;
    bool has_unlisted_files, has_pruned_parents, lock_was_compared;
    json_t *checked_assets; /* for run_checkpoint_check_assets */
} Verifier;

PRINTF_LIKE(3) void verifier_add_fault(Verifier *verifier, VerifyFault fault, const char *format, ...);
PRINTF_LIKE(2) void verifier_add_note(Verifier *verifier, const char *format, ...);

/* Adds a fault at a key of a manifest. The message follows the key, or stands alone if that is NULL. */
PRINTF_LIKE(4)
void verifier_add_manifest_fault(Verifier *verifier, const RunCheckpoint *checkpoint, const char *key,
                                 const char *format, ...);

/* Runs all the checks below, and says what they prove. */
void verify_all(Verifier *verifier);

/* Checks a full checkpoint's files, its tensors, and whether its manifest agrees with itself. */
void verify_checkpoint(Verifier *verifier, const RunCheckpoint *checkpoint);

/* Checks that a checkpoint follows from the full checkpoint before it in the run, which may be NULL. */
void verify_parent_link(Verifier *verifier, const RunCheckpoint *checkpoint, const RunCheckpoint *before);

/* If the checkpoint holds a reference model, checks it against the full checkpoint before it: against that one's
 * weights if the curriculum stage began there, and against its reference if it lies in the same stage. */
void verify_reference(Verifier *verifier, const RunCheckpoint *checkpoint, const RunCheckpoint *before);

/* Checks that a run's resolved recipe and its lock agree with its latest checkpoint. */
void verify_run_files(Verifier *verifier);

/* Checks the metrics against the recipe and the checkpoints. */
void verify_metrics(Verifier *verifier);

/* Checks the log of samples, if the run has one or its metrics speak of one. */
void verify_samples(Verifier *verifier);
