/* Where a run keeps its checkpoints, its metrics and its event files. */
#pragma once

#include "core/io/file.h"

#define CHECKPOINTS_FOLDER "checkpoints"
#define METRICS_FILE "metrics.jsonl"

typedef struct {
    int64_t *steps; /* of the complete checkpoints, ascending */
    int count;
    StringList partial;          /* paths that a killed save or removal left behind */
    StringList without_manifest; /* folders without a manifest. MINX leaves none, so they are someone else's and are
                                    never removed */
} CheckpointList;

/* Makes sure, before any work, that checkpoints can be written. */
MUST_CHECK bool run_folder_create(const char *run, Error *error);

const char *run_checkpoint_path(Pool *pool, const char *run, int64_t step);

/* A run that does not exist yet has none. */
MUST_CHECK bool run_list_checkpoints(Pool *pool, const char *run, CheckpointList *list, Error *error);

/* Whether a folder is a checkpoint, or a run's with a place for them. */
bool path_is_run_or_checkpoint(const char *path);

/* `path` is a checkpoint, or a run and so its newest checkpoint. */
MUST_CHECK bool run_find_checkpoint(Pool *pool, const char *path, const char **checkpoint, Error *error);

/* The event files that MINX wrote there, and a path for another that sorts after them. */
MUST_CHECK bool run_list_tensorboard_files(Pool *pool, const char *run, StringList *paths, const char **next,
                                           Error *error);
