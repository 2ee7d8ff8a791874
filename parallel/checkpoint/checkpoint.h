/* Sharded checkpoints: a folder with one file per rank and a manifest. A checkpoint is built under another name and
 * renamed once its manifest is written, so a killed save leaves the last one whole. */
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

typedef struct {
    const char *name;
    const char *sha256;
    int64_t bytes;
} CheckpointFile;

extern const Field checkpoint_file_fields[];

typedef struct {
    const char *folder;
    const Node *manifest;
    CheckpointFile *files, *assets;
    int file_count, asset_count;
} Checkpoint;

/* Small files that are kept beside the tensors, such as a tokenizer's. */
typedef struct {
    const char *name;
    Text text;
} CheckpointAsset;

typedef struct {
    CheckpointAsset *items;
    int count;
} CheckpointAssets;

MUST_CHECK bool checkpoint_assets_write(const char *folder, CheckpointAssets assets, Error *error);

/* Collective. The manifest is rank 0's `description`, with the format version and the files added. Whatever had the
 * name is set aside. On failure every rank returns false with the same error. */
MUST_CHECK bool checkpoint_save(const World *world, Backend *backend, SliceList slices, CheckpointAssets assets,
                                json_t *description, const char *folder, Error *error);

/* Reads the manifest alone. */
MUST_CHECK bool checkpoint_open(Pool *pool, const char *folder, Checkpoint *checkpoint, Error *error);

/* For an error in understanding the manifest: notes whether it is damage, and gives false. */
bool checkpoint_classify_manifest_error(const Checkpoint *checkpoint, Error *error);

/* A manifest's digest of itself. `digits` is its place in the text, and is filled with zeros first. */
Digest checkpoint_manifest_digest(Text manifest, char *digits);

/* Checks the manifest against its digest of itself. */
MUST_CHECK bool checkpoint_verify_manifest(const Checkpoint *checkpoint, Error *error);

/* Collective. Checks the digests of the tensors' files. */
MUST_CHECK bool checkpoint_verify(const World *world, const Checkpoint *checkpoint, Error *error);
MUST_CHECK bool checkpoint_verify_assets(const Checkpoint *checkpoint, Error *error);

/* Fills slices, whatever layout wrote them. */
MUST_CHECK bool checkpoint_read(Backend *backend, const Checkpoint *checkpoint, SliceList slices, Error *error);

/* Collective. Verifies, and then reads. */
MUST_CHECK bool checkpoint_load(const World *world, Backend *backend, const Checkpoint *checkpoint, SliceList slices,
                                Error *error);
