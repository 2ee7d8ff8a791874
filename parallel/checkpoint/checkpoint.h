/* Distributed checkpoints: a folder with one shard file for each rank that owns a slice, and a manifest with their
 * digests. Any layout can load what any other saved. A checkpoint is written under another name and renamed once its
 * manifest is complete, so a killed save leaves the previous one whole. */
#pragma once

#include "core/config/fields.h"
#include "core/config/node.h"
#include "core/io/file.h"
#include "core/sha256.h"
#include "parallel/checkpoint/slice_index.h"

#define CHECKPOINT_MANIFEST "manifest.json"
#define CHECKPOINT_SELF_DIGEST_KEY "self_sha256"
#define CHECKPOINT_PARTIAL_SUFFIX ".partial"
#define CHECKPOINT_REMEDY "; restore it, or move this checkpoint away to use an earlier one"

/* A checkpoint states the lowest version that describes it, so that older programs read whatever they can. */
enum {
    CHECKPOINT_PLAIN_FORMAT_VERSION = 1,
    CHECKPOINT_ADAPTER_FORMAT_VERSION = 2, /* it holds an adapter, and only records the base */
    CHECKPOINT_FORMAT_VERSION = CHECKPOINT_ADAPTER_FORMAT_VERSION,
};

/* A file as the manifest lists it. */
typedef struct {
    const char *name;
    const char *sha256;
    int64_t bytes;
} CheckpointFile;

extern const Field checkpoint_file_fields[];

/* What has been learned from the shard files themselves. Copies of a Checkpoint share it. */
typedef struct {
    Pool pool;
    SliceIndex index; /* its holders are places in the list of files */
    uint64_t *stamps; /* [file]: a hash of its size and times when it was verified; NULL until there is an index */
} ShardContents;

typedef struct {
    const char *folder;
    const Node *manifest;
    CheckpointFile *files; /* the shard files */
    CheckpointFile *assets;
    int file_count, asset_count;
    ShardContents *contents;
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

/* Saves a whole checkpoint from one process, with a file for each list of slices; writer.h has the way for a job's
 * ranks. The values lie in host memory, or are produced. The manifest is `description`, with the format version and the
 * files added. Whatever had the folder's name is moved aside. */
MUST_CHECK bool checkpoint_save_shards(const SliceList *shards, int count, CheckpointAssets assets, json_t *description,
                                       const char *folder, Error *error);

/* Reads the manifest, and no other file. */
MUST_CHECK bool checkpoint_open(Pool *pool, const char *folder, Checkpoint *checkpoint, Error *error);

/* Takes an error in understanding the manifest, and sets its `is_corrupt` if the cause is damage. Returns false. */
bool checkpoint_classify_manifest_error(const Checkpoint *checkpoint, Error *error);

/* Returns a manifest's digest of itself. `digits` is where that stands in the text, and is filled with zeros first. */
Digest checkpoint_manifest_digest(Text manifest, char *digits);

/* Checks the manifest against its digest of itself. */
MUST_CHECK bool checkpoint_verify_manifest(const Checkpoint *checkpoint, Error *error);

/* Checks one shard file or asset against its digest. */
MUST_CHECK bool checkpoint_verify_file(const Checkpoint *checkpoint, const CheckpointFile *file, Error *error);

MUST_CHECK bool checkpoint_verify_assets(const Checkpoint *checkpoint, Error *error);

/* Collective. Checks the digests of the shard files, which the ranks divide among themselves, and gives every rank the
 * index of their slices. */
MUST_CHECK bool checkpoint_verify(const World *world, const Checkpoint *checkpoint, Error *error);

/* Collective. Builds only the index, for a caller that has just checked the digests in another way. */
MUST_CHECK bool checkpoint_index(const World *world, const Checkpoint *checkpoint, Error *error);

/* Fills the slices, whatever layout saved them. It opens only the files that hold some of them, one at a time, and
 * verifies any of those again that has changed. Without an index, this rank first verifies the whole checkpoint. */
MUST_CHECK bool checkpoint_read(Backend *backend, const Checkpoint *checkpoint, SliceList slices, Error *error);

/* Collective. Verifies the shard files, and then reads them. */
MUST_CHECK bool checkpoint_load(const World *world, Backend *backend, const Checkpoint *checkpoint, SliceList slices,
                                Error *error);
