/* Sharded checkpoints: a folder with one file per rank and a manifest. A checkpoint is built under another name and
 * renamed once its manifest is written, so a killed save leaves the last one whole. */
#pragma once

#include "core/node.h"
#include "parallel/shard_file.h"
#include "parallel/world.h"

#define CHECKPOINT_MANIFEST "manifest.json"
#define CHECKPOINT_UNFINISHED ".partial"

enum { CHECKPOINT_FORMAT_VERSION = 1 };

typedef struct {
    const char *name;
    const char *sha256;
    int64_t bytes;
} CheckpointFile;

typedef struct {
    const char *folder;
    const Node *manifest;
    CheckpointFile *files;
    int file_count;
} Checkpoint;

/* Collective. The manifest is rank 0's `description`, with the format version and the files added. Whatever had the
 * name is set aside. On failure every rank returns false with the same error. */
MUST_CHECK bool checkpoint_save(const World *world, Backend *backend, SliceList slices, json_t *description,
                                const char *folder, Error *error);

/* Reads the manifest alone. */
MUST_CHECK bool checkpoint_open(Pool *pool, const char *folder, Checkpoint *checkpoint, Error *error);

/* Collective. Checks every file's digest, then fills each rank's slices, whatever layout wrote them. */
MUST_CHECK bool checkpoint_load(const World *world, Backend *backend, const Checkpoint *checkpoint, SliceList slices,
                                Error *error);
