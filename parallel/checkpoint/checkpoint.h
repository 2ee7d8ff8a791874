/* Distributed checkpoints: a folder with one shard file for each rank, and a manifest with their digests. Any layout
 * can load what any other saved. A checkpoint is written under another name and renamed once its manifest is complete,
 * so a killed save leaves the previous one whole. */
#pragma once

#include "core/config/fields.h"
#include "core/config/node.h"
#include "core/io/file.h"
#include "core/sha256.h"
#include "parallel/checkpoint/shard_file.h"
#include "parallel/world.h"

#define CHECKPOINT_MANIFEST "manifest.json"
#define CHECKPOINT_SELF_DIGEST_KEY "self_sha256"
#define CHECKPOINT_PARTIAL_SUFFIX ".partial"
#define CHECKPOINT_REMEDY "; restore it, or move this checkpoint away to use an earlier one"

enum { CHECKPOINT_FORMAT_VERSION = 1 };

/* A file as the manifest lists it. */
typedef struct {
    const char *name;
    const char *sha256;
    int64_t bytes;
} CheckpointFile;

extern const Field checkpoint_file_fields[];

typedef struct {
    const char *folder;
    const Node *manifest;
    CheckpointFile *files; /* the shard files */
    CheckpointFile *assets;
    int file_count, asset_count;
} Checkpoint;

/* A small file that is kept beside the tensors, such as a tokenizer's. */
typedef struct {
    const char *name;
    Text text;
} CheckpointAsset;

typedef struct {
    CheckpointAsset *items;
    int count;
} CheckpointAssets;

MUST_CHECK bool checkpoint_assets_write(const char *folder, CheckpointAssets assets, Error *error);

/* Collective and synchronous; writer.h has the separate phases. The manifest is rank 0's `description`, with the format
 * version and the files added. Whatever had the folder's name is moved aside. On failure every rank returns false with
 * the same error. */
MUST_CHECK bool checkpoint_save(const World *world, Backend *backend, SliceList slices, CheckpointAssets assets,
                                json_t *description, const char *folder, Error *error);

/* Reads the manifest, and no other file. */
MUST_CHECK bool checkpoint_open(Pool *pool, const char *folder, Checkpoint *checkpoint, Error *error);

/* Takes an error in understanding the manifest, and sets its `is_corrupt` if the cause is damage. Returns false. */
bool checkpoint_classify_manifest_error(const Checkpoint *checkpoint, Error *error);

/* Returns a manifest's digest of itself. `digits` is where that stands in the text, and is filled with zeros first. */
Digest checkpoint_manifest_digest(Text manifest, char *digits);

/* Checks the manifest against its digest of itself. */
MUST_CHECK bool checkpoint_verify_manifest(const Checkpoint *checkpoint, Error *error);

/* Collective. Checks the digests of the shard files, which the ranks divide among themselves. */
MUST_CHECK bool checkpoint_verify(const World *world, const Checkpoint *checkpoint, Error *error);

MUST_CHECK bool checkpoint_verify_assets(const Checkpoint *checkpoint, Error *error);

/* Fills the slices, whatever layout saved them. */
MUST_CHECK bool checkpoint_read(Backend *backend, const Checkpoint *checkpoint, SliceList slices, Error *error);

/* Collective. Verifies the shard files, and then reads them. */
MUST_CHECK bool checkpoint_load(const World *world, Backend *backend, const Checkpoint *checkpoint, SliceList slices,
                                Error *error);
