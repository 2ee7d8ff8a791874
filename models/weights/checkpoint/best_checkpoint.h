/* RUN@best, the checkpoint of a run that has the lowest validation loss. */
#pragma once

#include "core/io/file.h"
#include "core/log.h"

typedef struct {
    int64_t step;
    double loss; /* NaN if it was not finite */
} Evaluation;

typedef struct {
    Evaluation *items;
    int count;
} Evaluations;

/* Reads a run's validation losses from `first_step` to `last_step`. */
Evaluations run_read_evaluations(Pool *pool, const char *run, int64_t first_step, int64_t last_step);

/* Returns RUN if `path` is RUN@best and no file of that very name exists, and otherwise `path`. */
const char *path_without_best(Pool *pool, const char *path);

/* If `*path` is RUN@best and RUN is a run's folder, replaces it with that checkpoint's path. */
MUST_CHECK bool path_resolve_best(Pool *pool, Log *log, const char **path, Error *error);
