#include "parallel/draft.h"

#include <string.h>

#include "core/json.h"

static const char *file_name(Pool *pool, int rank)
{
    return pool_format(pool, "rank-%05d.h5", rank);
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
            list, fields_write(checkpoint_file_fields, &(CheckpointFile){assets.items[i].name, digest.hex, text.size}));
    }
    return list;
}

static Text manifest_seal(Pool *pool, json_t *manifest)
{
    int length = sizeof(Digest) - 1;
    json_object_set_new(manifest, CHECKPOINT_SEAL, json_string(pool_format(pool, "%0*d", length, 0)));
    Text text = {pool_format(pool, "%s\n", json_format(pool, manifest, JSON_INDENT(2)))};
    text.size = (int64_t)strlen(text.bytes);
    char *digits = strrchr(text.bytes, '"') - length;
    memcpy(digits, checkpoint_seal(text, digits).hex, (size_t)length);
    return text;
}

static bool manifest_write(Pool *pool, const Draft *draft, Assets assets, json_t *description, Error *error)
{
    json_t *files = json_own(pool, json_array());
    for (int rank = 0; rank < draft->world->size; rank++) {
        CheckpointFile file = {file_name(pool, rank), draft->all[rank].digest.hex, draft->all[rank].bytes};
        if (!path_exists(path_join(pool, draft->unfinished, file.name)))
            return FAIL_RUN(
                error, "rank 0 cannot see the file that rank %d wrote in %s; all ranks must share the output folder",
                rank, draft->unfinished);
        json_array_append_new(files, fields_write(checkpoint_file_fields, &file));
    }
    json_t *manifest = json_own(pool, json_pack("{s:i}", "format_version", CHECKPOINT_FORMAT_VERSION));
    json_object_update(manifest, description);
    json_object_set_new(manifest, "assets", assets_describe(assets));
    json_object_set(manifest, "files", files);
    Text text = manifest_seal(pool, manifest);
    return file_replace(path_join(pool, draft->unfinished, CHECKPOINT_MANIFEST), text.bytes, text.size, error);
}

bool draft_begin(Pool *pool, const World *world, SliceList slices, const char *folder, Draft *draft, Error *error)
{
    const char *unfinished = pool_format(pool, "%s" CHECKPOINT_UNFINISHED, folder);
    const char *path = path_join(pool, unfinished, file_name(pool, world->rank));
    *draft = (Draft){world, folder, unfinished, .own = POOL_NEW(pool, FileSummary, 1)};
    const char *aside = NULL;
    bool made = world->rank != 0 || ((path_is_absent(unfinished) || file_set_aside(pool, unfinished, &aside, error)) &&
                                     folder_create(unfinished, error));
    draft->has_folder = made && world->rank == 0;
    return world_agree(world, made, error) &&
           world_agree(world, shard_file_create(pool, path, slices, &draft->file, error), error);
}

bool draft_fill(const Draft *draft, Backend *backend, SliceList slices, Error *error)
{
    if (!shard_file_fill(&draft->file, backend, slices, error))
        return false;
    draft->own->bytes = path_size(draft->file.path);
    return sha256_of_file(draft->file.path, &draft->own->digest, error);
}

void draft_gather(Pool *pool, Draft *draft)
{
    draft->all = world_gather(pool, draft->world, draft->own, sizeof *draft->own);
}

bool draft_finish(const Draft *draft, Assets assets, json_t *description, Error *error)
{
    Pool pool = {0};
    const char *aside = NULL;
    bool ok = assets_write(draft->unfinished, assets, error) &&
              manifest_write(&pool, draft, assets, description, error) &&
              (path_is_absent(draft->folder) || file_set_aside(&pool, draft->folder, &aside, error)) &&
              file_rename(draft->unfinished, draft->folder, error);
    pool_free(&pool);
    return ok;
}

void draft_abandon(const Draft *draft, Error *error)
{
    Error second;
    if (draft->has_folder && !folder_remove(draft->unfinished, &second))
        error_prefix(error, "%s, after: ", second.message);
}

bool checkpoint_save(const World *world, Backend *backend, SliceList slices, Assets assets, json_t *description,
                     const char *folder, Error *error)
{
    Pool pool = {0};
    Draft draft;
    bool ok = draft_begin(&pool, world, slices, folder, &draft, error) &&
              world_agree(world, draft_fill(&draft, backend, slices, error), error);
    if (ok) {
        draft_gather(&pool, &draft);
        ok = world_agree(world, world->rank != 0 || draft_finish(&draft, assets, description, error), error);
    }
    if (!ok)
        draft_abandon(&draft, error);
    pool_free(&pool);
    return ok;
}
