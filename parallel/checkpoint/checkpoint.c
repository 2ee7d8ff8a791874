#include "parallel/checkpoint/checkpoint.h"

#include <string.h>

#include "core/config/json.h"
#include "core/text.h"

const Field checkpoint_file_fields[] = {
    {FIELD("name", FIELD_STRING, offsetof(CheckpointFile, name)), .required = true},
    {FIELD("bytes", FIELD_INTEGER, offsetof(CheckpointFile, bytes)), .required = true, .max = 0x1p62},
    {FIELD("sha256", FIELD_STRING, offsetof(CheckpointFile, sha256)), .required = true},
    {0},
};

Digest checkpoint_manifest_digest(Text manifest, char *digits)
{
    memset(digits, '0', sizeof(Digest) - 1);
    return sha256_of(manifest.bytes, manifest.size);
}

static bool seal_holds(Text manifest, const Node *seal)
{
    bool is_digest = seal && seal->text && strlen(seal->text) == sizeof(Digest) - 1;
    char *digits = is_digest ? strstr(manifest.bytes, seal->text) : NULL;
    return digits && strcmp(checkpoint_manifest_digest(manifest, digits).hex, seal->text) == 0;
}

bool checkpoint_verify_manifest(const Checkpoint *checkpoint, Error *error)
{
    Pool pool = {0};
    const Node *seal = node_get(checkpoint->manifest, CHECKPOINT_SELF_DIGEST_KEY);
    const char *path = path_join(&pool, checkpoint->folder, CHECKPOINT_MANIFEST);
    Text text;
    bool ok =
        text_read(&pool, path, DOCUMENT_MAX_BYTES, &text, error) &&
        (seal_holds(text, seal) ||
         FAIL_CORRUPT(error, "%s has changed since it was written: its " CHECKPOINT_SELF_DIGEST_KEY " is wrong", path));
    pool_free(&pool);
    return ok;
}

/* One that its seal vouches for is as some MINX wrote it, and one that cannot be read may be whole. */
bool checkpoint_classify_manifest_error(const Checkpoint *checkpoint, Error *error)
{
    Pool pool = {0};
    Text text;
    Error second;
    error->is_corrupt = checkpoint->manifest
                            ? !checkpoint_verify_manifest(checkpoint, &second) && second.is_corrupt
                            : file_read(&pool, path_join(&pool, checkpoint->folder, CHECKPOINT_MANIFEST),
                                        DOCUMENT_MAX_BYTES, &text, &second);
    pool_free(&pool);
    return false;
}

static bool version_check(const Checkpoint *checkpoint, Error *error)
{
    const Node *manifest = checkpoint->manifest;
    static const Field fields[] = {
        {.key = "format_version", .type = FIELD_INTEGER, .required = true, .min = 1, .max = 0x1p62}, {0}};
    int64_t version = 0;
    if (!fields_read_lenient(manifest, fields, &version, error))
        return checkpoint_classify_manifest_error(checkpoint, error);
    return version <= CHECKPOINT_FORMAT_VERSION ||
           FAIL_NODE(node_get(manifest, "format_version"), error,
                     "is %lld, but this MINX reads only up to %d; use a newer MINX", (long long)version,
                     CHECKPOINT_FORMAT_VERSION);
}

static bool files_read(Pool *pool, const Node *manifest, const char *key, CheckpointFile **files, int *count,
                       Error *error)
{
    const Node *list = node_get(manifest, key);
    if (!list)
        return FAIL_NODE(manifest, error, "needs the key '%s'", key);
    if (list->kind != NODE_LIST)
        return FAIL_NODE(list, error, "must be a list of files");
    *count = list->count;
    *files = POOL_NEW(pool, CheckpointFile, *count);
    for (int i = 0; i < *count; i++) {
        if (!fields_read(list->children[i], checkpoint_file_fields, &(*files)[i], error))
            return false;
        if (strchr((*files)[i].name, '/'))
            return FAIL_NODE(list->children[i], error, "names a file outside the checkpoint");
    }
    return true;
}

bool checkpoint_open(Pool *pool, const char *folder, Checkpoint *checkpoint, Error *error)
{
    Node *manifest = NULL;
    *checkpoint = (Checkpoint){folder};
    if (!json_read(pool, path_join(pool, folder, CHECKPOINT_MANIFEST), &manifest, error))
        return checkpoint_classify_manifest_error(checkpoint, error);
    checkpoint->manifest = manifest;
    if (!version_check(checkpoint, error))
        return false;
    bool ok = files_read(pool, manifest, "files", &checkpoint->files, &checkpoint->file_count, error) &&
              files_read(pool, manifest, "assets", &checkpoint->assets, &checkpoint->asset_count, error) &&
              (node_get(manifest, CHECKPOINT_SELF_DIGEST_KEY) ||
               FAIL_NODE(manifest, error, "needs the key '" CHECKPOINT_SELF_DIGEST_KEY "'"));
    return ok || checkpoint_classify_manifest_error(checkpoint, error);
}

static bool file_verify(Pool *pool, const Checkpoint *checkpoint, const CheckpointFile *file, Error *error)
{
    const char *path = path_join(pool, checkpoint->folder, file->name);
    if (path_is_absent(path))
        return FAIL_CORRUPT(error, "%s is missing" CHECKPOINT_REMEDY, path);
    Digest found;
    return sha256_of_file(path, &found, error) &&
           (strcmp(found.hex, file->sha256) == 0 ||
            FAIL_CORRUPT(error, "%s is damaged: its %s differs from the manifest's" CHECKPOINT_REMEDY, path,
                         path_size(path) == file->bytes ? "SHA-256" : "size"));
}

static bool slices_fill(Pool *pool, Backend *backend, const Checkpoint *checkpoint, SliceList slices, Error *error)
{
    int64_t *filled = POOL_NEW(pool, int64_t, slices.count);
    for (int i = 0; i < checkpoint->file_count; i++)
        if (!shard_file_read(backend, path_join(pool, checkpoint->folder, checkpoint->files[i].name), slices, filled,
                             error))
            return false;
    for (int i = 0; i < slices.count; i++)
        if (filled[i] != tensor_numel(slices.items[i].values))
            return FAIL_INPUT(error, "%s does not hold each element of %s exactly once", checkpoint->folder,
                              slices.items[i].name);
    return true;
}

/* Every `step`th of the files, from `first`. */
static bool files_verify(const Checkpoint *checkpoint, const CheckpointFile *files, int count, int first, int step,
                         Error *error)
{
    Pool pool = {0};
    bool ok = true;
    for (int i = first; ok && i < count; i += step)
        ok = file_verify(&pool, checkpoint, &files[i], error);
    pool_free(&pool);
    return ok;
}

bool checkpoint_verify(const World *world, const Checkpoint *checkpoint, Error *error)
{
    return world_all_ok(
        world, files_verify(checkpoint, checkpoint->files, checkpoint->file_count, world->rank, world->size, error),
        error);
}

bool checkpoint_verify_assets(const Checkpoint *checkpoint, Error *error)
{
    return files_verify(checkpoint, checkpoint->assets, checkpoint->asset_count, 0, 1, error);
}

bool checkpoint_read(Backend *backend, const Checkpoint *checkpoint, SliceList slices, Error *error)
{
    Pool pool = {0};
    bool ok = slices_fill(&pool, backend, checkpoint, slices, error);
    pool_free(&pool);
    return ok;
}

bool checkpoint_load(const World *world, Backend *backend, const Checkpoint *checkpoint, SliceList slices, Error *error)
{
    return checkpoint_verify(world, checkpoint, error) &&
           world_all_ok(world, checkpoint_read(backend, checkpoint, slices, error), error);
}
