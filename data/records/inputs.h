/* The files of a source: which hold JSON Lines, and one digest of all their bytes. */
#pragma once

#include "core/file.h"
#include "core/sha256.h"

typedef enum {
    FORMAT_AUTO, /* by each file's name */
    FORMAT_TEXT,
    FORMAT_JSONL,
} FileFormat;

extern const char *const file_format_names[]; /* as in a recipe, and then NULL */

typedef struct {
    const char *name;
    const char *path; /* the name, or that of a pipe's copy */
    bool is_jsonl;
    bool is_image; /* whoever decodes it reports its faults */
} InputFile;

typedef struct {
    InputFile *items;
    int count;
    bool any_jsonl;
} InputFiles;

/* Refuses formats that MINX does not read, by name. */
MUST_CHECK bool input_files_open(Pool *pool, Names names, FileFormat format, InputFiles *files, Error *error);

/* Refuses them by the first bytes of a file, once unpacked. */
MUST_CHECK bool input_start_check(const char *name, Text start, Error *error);

/* Changes whenever a file does, and reads none. `*settled` is false while a change could still fall in the same tick of
 * the file system's clock, and so go unseen. */
Digest input_files_identity(InputFiles files, bool *settled);

/* Of the files' bytes and formats in order, but not their names. */
MUST_CHECK bool input_files_digest(InputFiles files, int threads, Digest *digest, Error *error);

/* A file in TMPDIR that has no name, and lasts as long as the pool. */
MUST_CHECK bool scratch_file_open(Pool *pool, int *descriptor, Error *error);
