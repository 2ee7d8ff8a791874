/* What a forger, with a run's files and MINX's source, can do to hide an edit. */
#pragma once

#include "tests/launch/support/audit_fixture.h"

/* One rank's shard of a tensor in a checkpoint. */
typedef struct {
    const char *file, *name;
    float *values;
    int64_t rows, columns, first_row, first_column;
} ForgedShard;

/* Reads the shard in the first of the checkpoint's files that has some of the tensor. */
ForgedShard forged_shard_read(const char *checkpoint, const char *name);

/* Writes a shard back, and returns what that adds to the checkpoint's fingerprint. */
uint64_t forged_shard_write(ForgedShard shard);

/* Cancels what was `added` to the fingerprint, by changing the low bits of eight of the optimizer's moments. */
void fingerprint_restore(const char *checkpoint, uint64_t added);

/* Accepts the change instead, and writes the new fingerprint into the manifest and the metrics. */
void fingerprint_rewrite(const char *run, int64_t step, uint64_t added);

void curriculum_hash_restore(const char *checkpoint);

/* Makes every other digest in the run's manifests right again, oldest first. */
void digests_restore(const char *run);

const char *checkpoint_at(const char *run, int64_t step);
