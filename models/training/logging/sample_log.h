/* A run's samples.jsonl, which has a line for each sample that GRPO draws. A step's lines are written before its line
 * of metrics, which holds their digests. */
#pragma once

#include "core/buffer.h"
#include "core/io/permissions.h"
#include "core/sha256.h"
#include "models/training/logging/guarded_file.h"
#include "models/training/rewards/samples.h"

#define SAMPLES_FILE "samples.jsonl"

/* Creates the file if need be. It keeps the lines up to `step` and drops the rest, which will be drawn again. */
MUST_CHECK bool sample_log_open(Pool *pool, const char *path, int64_t step, Permissions permissions, GuardedFile *file,
                                Error *error);

/* The keys of a line of metrics that hold the digests, by split. */
extern const char *const sample_digest_keys[SAMPLE_SPLITS];

/* Returns the digest of one split's lines, which is empty if there are none. */
Digest sample_lines_digest(Text lines);

/* Reads the file forwards, a step at a time. */
typedef struct {
    FILE *file;  /* NULL if there is none to read */
    Buffer next; /* a line that has been read ahead */

    /* The rest describes the last read. */
    Buffer lines[SAMPLE_SPLITS];
    int64_t passed_over; /* lines that are damaged or belong to earlier steps */
    int64_t end;         /* the offset after the last line of this step or an earlier one */
} SampleLogReader;

/* Anything but a regular file that can be read counts as empty. */
SampleLogReader *sample_log_reader_open(Pool *pool, const char *path);

void sample_log_reader_read(SampleLogReader *reader, int64_t step);

/* Returns the key of a digest in a line of metrics that the lines just read do not have, or NULL. */
const char *sample_log_reader_mismatch(const SampleLogReader *reader, const json_t *metrics_line);
