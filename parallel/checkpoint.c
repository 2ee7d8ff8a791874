#include "parallel/checkpoint.h"

#include <string.h>

#include "core/fields.h"
#include "core/json.h"
#include "core/text.h"

static const Field file_fields[] = {
    {"name", FIELD_TEXT, offsetof(CheckpointFile, name), .required = true},
    {"bytes", FIELD_INTEGER, offsetof(CheckpointFile, bytes), .required = true, .most = 0x1p62},
    {"sha256", FIELD_TEXT, offsetof(CheckpointFile, sha256), .required = true},
    {0},
};

typedef struct {
    Digest digest;
    int64_t bytes;
} FileSummary;

static const char *file_name(Pool *pool, int rank)
{
    return pool_format(pool, "rank-%05d.h5", rank);
}

static bool file_summarise(const char *path, FileSummary *summary, Error *error)
{
    summary->bytes = path_size(path);
    return sha256_of_file(path, &summary->digest, error);
}

bool assets_write(const char *folder, Assets assets, Error *error)
{
    Pool pool = {0};
    bool ok = true;
    for (int i = 0; ok && i < assets.count; i++)
        ok = file_replace(path_join(&pool, folder, assets.items[i].name), assets.items[i].text.bytes,
                          assets.items[i].text.size, error);
    pool_free(&pool);
    return ok;
}

static json_t *assets_describe(Assets assets)
{
    json_t *list = json_array();
    for (int i = 0; i < assets.count; i++) {
        Text text = assets.items[i].text;
        Digest digest = sha256_of(text.bytes, text.size);
        json_array_append_new(
            list, fields_write(file_fields, &(CheckpointFile){assets.items[i].name, digest.hex, text.size}));
    }
    return list;
}

/* A manifest's digest of itself is taken with zeros in the place of its digits. */
static Digest seal_compute(Text manifest, char *digits)
{
    memset(digits, '0', sizeof(Digest) - 1);
    return sha256_of(manifest.bytes, manifest.size);
}

static Text manifest_seal(Pool *pool, json_t *manifest)
{
    int length = sizeof(Digest) - 1;
    json_object_set_new(manifest, CHECKPOINT_SEAL, json_string(pool_format(pool, "%0*d", length, 0)));
    Text text = {pool_format(pool, "%s\n", json_format(pool, manifest, JSON_INDENT(2)))};
    text.size = (int64_t)strlen(text.bytes);
    char *digits = strrchr(text.bytes, '"') - length;
    memcpy(digits, seal_compute(text, digits).hex, (size_t)length);
    return text;
}

static bool manifest_write(Pool *pool, const char *folder, json_t *description, const FileSummary *summaries, int ranks,
                           Error *error)
{
    json_t *files = json_array();
    for (int rank = 0; rank < ranks; rank++) {
        CheckpointFile file = {file_name(pool, rank), summaries[rank].digest.hex, summaries[rank].bytes};
        if (!path_exists(path_join(pool, folder, file.name))) {
            json_decref(files);
            return FAIL_RUN(
                error, "rank 0 cannot see the file that rank %d wrote in %s; all ranks must share the output folder",
                rank, folder);
        }
        json_array_append_new(files, fields_write(file_fields, &file));
    }
    json_t *manifest = json_own(pool, json_pack("{s:i}", "format_version", CHECKPOINT_FORMAT_VERSION));
    json_object_update(manifest, description);
    json_object_set_new(manifest, "files", files);
    Text text = manifest_seal(pool, manifest);
    return file_replace(path_join(pool, folder, CHECKPOINT_MANIFEST), text.bytes, text.size, error);
}

bool checkpoint_save(const World *world, Backend *backend, SliceList slices, Assets assets, json_t *description,
                     const char *folder, Error *error)
{
    Pool pool = {0};
    bool leads = world->rank == 0;
    const char *unfinished = pool_format(&pool, "%s" CHECKPOINT_UNFINISHED, folder);
    const char *path = path_join(&pool, unfinished, file_name(&pool, world->rank));
    FileSummary *own = POOL_NEW(&pool, FileSummary, 1);

    bool ok =
        world_agree(world, !leads || (folder_remove(unfinished, error) && folder_create(unfinished, error)), error) &&
        world_agree(world, shard_file_write(backend, path, slices, error) && file_summarise(path, own, error), error);
    if (ok) {
        const FileSummary *summaries = world_gather(&pool, world, own, sizeof *own);
        const char *aside = NULL;
        json_object_set_new(description, "assets", assets_describe(leads ? assets : (Assets){0}));
        ok = !leads || (assets_write(unfinished, assets, error) &&
                        manifest_write(&pool, unfinished, description, summaries, world->size, error) &&
                        (path_is_absent(folder) || file_set_aside(&pool, folder, &aside, error)) &&
                        file_rename(unfinished, folder, error));
        ok = world_agree(world, ok, error);
    }
    Error second;
    if (!ok && leads && !folder_remove(unfinished, &second))
        error_prefix(error, "%s, after: ", second.message);
    pool_free(&pool);
    return ok;
}

static bool version_check(const Node *manifest, Error *error)
{
    static const Field fields[] = {{"format_version", FIELD_INTEGER, .required = true, .least = 1, .most = 0x1p62},
                                   {0}};
    int64_t version = 0;
    if (!fields_read_known(manifest, fields, &version, error))
        return false;
    return version <= CHECKPOINT_FORMAT_VERSION ||
           FAIL_NODE(node_get(manifest, "format_version"), error,
                     "is %lld, but this MINX reads only up to %d; use a newer MINX", (long long)version,
                     CHECKPOINT_FORMAT_VERSION);
}

static bool files_read(Pool *pool, const Node *list, CheckpointFile **files, int *count, Error *error)
{
    if (list && list->kind != NODE_LIST)
        return FAIL_NODE(list, error, "must be a list of files");
    *count = list ? list->count : 0;
    *files = POOL_NEW(pool, CheckpointFile, *count);
    for (int i = 0; i < *count; i++) {
        if (!fields_read(list->children[i], file_fields, &(*files)[i], error))
            return false;
        if (strchr((*files)[i].name, '/'))
            return FAIL_NODE(list->children[i], error, "names a file outside the checkpoint");
    }
    return true;
}

bool checkpoint_open(Pool *pool, const char *folder, Checkpoint *checkpoint, Error *error)
{
    Node *manifest = NULL;
    if (!json_read(pool, path_join(pool, folder, CHECKPOINT_MANIFEST), &manifest, error) ||
        !version_check(manifest, error))
        return false;
    if (!node_get(manifest, "files"))
        return FAIL_NODE(manifest, error, "needs a list of files");
    *checkpoint = (Checkpoint){folder, manifest};
    return files_read(pool, node_get(manifest, "files"), &checkpoint->files, &checkpoint->file_count, error) &&
           files_read(pool, node_get(manifest, "assets"), &checkpoint->assets, &checkpoint->asset_count, error);
}

static bool seal_holds(Text manifest, const char *seal)
{
    char *digits = seal && strlen(seal) == sizeof(Digest) - 1 ? strstr(manifest.bytes, seal) : NULL;
    return digits && strcmp(seal_compute(manifest, digits).hex, seal) == 0;
}

bool checkpoint_verify_manifest(const Checkpoint *checkpoint, Error *error)
{
    Pool pool = {0};
    const Node *seal = node_get(checkpoint->manifest, CHECKPOINT_SEAL);
    const char *path = path_join(&pool, checkpoint->folder, CHECKPOINT_MANIFEST);
    Text text;
    bool ok =
        !seal || (text_read(&pool, path, DOCUMENT_MOST_BYTES, &text, error) &&
                  (seal_holds(text, seal->text) ||
                   FAIL_DAMAGED(error, "%s has changed since it was written: its " CHECKPOINT_SEAL " is wrong", path)));
    pool_free(&pool);
    return ok;
}

static bool file_verify(Pool *pool, const Checkpoint *checkpoint, const CheckpointFile *file, Error *error)
{
    const char *path = path_join(pool, checkpoint->folder, file->name);
    FileSummary found;
    return file_summarise(path, &found, error) &&
           (strcmp(found.digest.hex, file->sha256) == 0 ||
            FAIL_INPUT(error,
                       "%s is damaged: its %s differs from the manifest's; restore it, or move this checkpoint away to "
                       "use an earlier one",
                       path, found.bytes == file->bytes ? "SHA-256" : "size"));
}

static bool slices_fill(Pool *pool, Backend *backend, const Checkpoint *checkpoint, SliceList slices, Error *error)
{
    int64_t *filled = POOL_NEW(pool, int64_t, slices.count);
    for (int i = 0; i < checkpoint->file_count; i++)
        if (!shard_file_read(backend, path_join(pool, checkpoint->folder, checkpoint->files[i].name), slices, filled,
                             error))
            return false;
    for (int i = 0; i < slices.count; i++)
        if (filled[i] != tensor_count(slices.items[i].values))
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
    return world_agree(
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
           world_agree(world, checkpoint_read(backend, checkpoint, slices, error), error);
}
