/* The layout of a run's output folder: checkpoints/step-NNNNNNNN, metrics.jsonl and TensorBoard's event files. */
#pragma once

#include "core/io/file.h"

#define CHECKPOINTS_FOLDER "checkpoints"
#define METRICS_FILE "metrics.jsonl"

typedef struct {
    int64_t *steps; /* the steps of the complete checkpoints, ascending */
    int count;
    StringList partial;          /* paths that a killed save or removal left behind */
    StringList without_manifest; /* MINX leaves no such folder, so it is someone else's and is never removed */
} CheckpointList;

/* Creates the folder for checkpoints, so that a run which could not save fails before any work. */
MUST_CHECK bool run_folder_create(const char *run, Error *error);

const char *run_checkpoint_path(Pool *pool, const char *run, int64_t step);

/* Lists a run's checkpoints. A run that does not exist yet has none. */
MUST_CHECK bool run_list_checkpoints(Pool *pool, const char *run, CheckpointList *list, Error *error);

/* Returns whether `path` is a checkpoint, or a folder that has a checkpoints/ folder. */
bool path_is_run_or_checkpoint(const char *path);

/* Finds the checkpoint that `path` stands for: itself, or the latest one if it is a run. */
MUST_CHECK bool run_find_checkpoint(Pool *pool, const char *path, const char **checkpoint, Error *error);

/* Lists the event files that MINX wrote in the run. `*next` is a path for a new one that sorts after them. */
MUST_CHECK bool run_list_tensorboard_files(Pool *pool, const char *run, StringList *paths, const char **next,
                                           Error *error);
