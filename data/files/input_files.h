/* The files of a source, each with its format, and one digest of all their bytes. */
#pragma once

#include "core/sha256.h"
#include "data/formats/formats.h"

typedef struct {
    const char *name;
    const char *path; /* the name, or that of a pipe's copy */
    FileFormat format;
    bool is_verbatim; /* it is meant as text, even if it looks like records */
    bool is_image;    /* its errors are reported when it is decoded */
} InputFile;

typedef struct {
    InputFile *items;
    int count;
    bool any_records;    /* some file is neither text nor an image */
    StringList columns;  /* the keys that mean something to the source */
    StringList left_out; /* the files of a data set's folder that are not read */
} InputFiles;

/* Appends the file and sets its path. Refuses, by its name, a format that MINX does not read. */
MUST_CHECK bool input_files_add(Pool *pool, InputFiles *files, InputFile file, Error *error);

/* Returns a digest of the files' metadata, which changes whenever a file does, and reads none. `*settled` is false
 * while a change could still fall in the same tick of the file system's clock, and so go unseen. */
Digest input_files_identity(InputFiles files, bool *settled);

/* Hashes the files' bytes and formats in order, but not their names. */
MUST_CHECK bool input_files_digest(InputFiles files, int threads, Digest *digest, Error *error);

/* Opens a file in TMPDIR that has no name, and lasts as long as the pool. */
MUST_CHECK bool scratch_file_open(Pool *pool, int *descriptor, Error *error);
