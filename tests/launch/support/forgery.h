/* What someone with the run's files and MINX's source can do to hide an edit. */
#pragma once

#include "tests/launch/support/audit_fixture.h"

/* One rank's rectangle of a tensor. */
typedef struct {
    const char *file, *name;
    float *values;
    int64_t rows, columns, first_row, first_column;
} ForgedShard;

/* From the first of the checkpoint's files that has some of it. */
ForgedShard forged_shard_read(const char *checkpoint, const char *name);

/* Writes it back, and gives what that adds to the checkpoint's fingerprint. */
uint64_t forged_shard_write(ForgedShard shard);

/* Takes that off again, through the low bits of eight moments. */
void fingerprint_restore(const char *checkpoint, uint64_t added);

/* Or else writes the new fingerprint into the manifest and the metrics. */
void fingerprint_rewrite(const char *run, int64_t step, uint64_t added);

void curriculum_hash_restore(const char *checkpoint);

/* Makes every other digest in the run's manifests right again, oldest first. */
void digests_restore(const char *run);

const char *checkpoint_at(const char *run, int64_t step);
