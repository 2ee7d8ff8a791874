#include "parallel/checkpoint/writer.h"

#include <string.h>

#include "core/config/json.h"

static const char *file_name(Pool *pool, int rank)
{
    return pool_format(pool, "rank-%05d.h5", rank);
}

bool checkpoint_assets_write(const char *folder, CheckpointAssets assets, Error *error)
{
    Pool pool = {0};
    bool ok = true;
    for (int i = 0; ok && i < assets.count; i++)
        ok = file_write_atomic(path_join(&pool, folder, assets.items[i].name), assets.items[i].text.bytes,
                               assets.items[i].text.size, error);
    pool_free(&pool);
    return ok;
}

static json_t *assets_describe(CheckpointAssets assets)
{
    json_t *list = json_array();
    for (int i = 0; i < assets.count; i++) {
        Text text = assets.items[i].text;
        Digest digest = sha256_of(text.bytes, text.size);
        json_array_append_new(list, fields_to_json(checkpoint_file_fields,
                                                   &(CheckpointFile){assets.items[i].name, digest.hex, text.size}));
    }
    return list;
}

static Text manifest_seal(Pool *pool, json_t *manifest)
{
    int length = sizeof(Digest) - 1;
    json_object_set_new(manifest, CHECKPOINT_SELF_DIGEST_KEY, json_string(pool_format(pool, "%0*d", length, 0)));
    Text text = {pool_format(pool, "%s\n", json_format(pool, manifest, JSON_INDENT(2)))};
    text.size = (int64_t)strlen(text.bytes);
    char *digits = strrchr(text.bytes, '"') - length;
    memcpy(digits, checkpoint_manifest_digest(text, digits).hex, (size_t)length);
    return text;
}

static bool manifest_write(Pool *pool, const CheckpointWriter *draft, CheckpointAssets assets, json_t *description,
                           Error *error)
{
    json_t *files = json_own(pool, json_array());
    for (int rank = 0; rank < draft->world->size; rank++) {
        CheckpointFile file = {file_name(pool, rank), draft->summaries[rank].digest.hex, draft->summaries[rank].bytes};
        if (!path_exists(path_join(pool, draft->partial_folder, file.name)))
            return FAIL_RUN(
                error, "rank 0 cannot see the file that rank %d wrote in %s; all ranks must share the output folder",
                rank, draft->partial_folder);
        json_array_append_new(files, fields_to_json(checkpoint_file_fields, &file));
    }
    json_t *manifest = json_own(pool, json_pack("{s:i}", "format_version", CHECKPOINT_FORMAT_VERSION));
    json_object_update(manifest, description);
    json_object_set_new(manifest, "assets", assets_describe(assets));
    json_object_set(manifest, "files", files);
    Text text = manifest_seal(pool, manifest);
    return file_write_atomic(path_join(pool, draft->partial_folder, CHECKPOINT_MANIFEST), text.bytes, text.size, error);
}

bool checkpoint_writer_begin(Pool *pool, const World *world, SliceList slices, const char *folder,
                             CheckpointWriter *draft, Error *error)
{
    const char *unfinished = pool_format(pool, "%s" CHECKPOINT_PARTIAL_SUFFIX, folder);
    const char *path = path_join(pool, unfinished, file_name(pool, world->rank));
    *draft = (CheckpointWriter){.world = world,
                                .folder = folder,
                                .partial_folder = unfinished,
                                .own_summary = POOL_NEW(pool, ShardFileSummary, 1)};
    const char *aside = NULL;
    bool made = world->rank != 0 || ((path_is_absent(unfinished) || file_move_aside(pool, unfinished, &aside, error)) &&
                                     folder_create(unfinished, error));
    draft->created_folder = made && world->rank == 0;
    return world_all_ok(world, made, error) &&
           world_all_ok(world, shard_file_create(pool, path, slices, &draft->file, error), error);
}

bool checkpoint_writer_write(const CheckpointWriter *draft, Backend *backend, SliceList slices, Error *error)
{
    if (!shard_file_write_values(&draft->file, backend, slices, error))
        return false;
    draft->own_summary->bytes = path_size(draft->file.path);
    return sha256_of_file(draft->file.path, &draft->own_summary->digest, error);
}

void checkpoint_writer_gather(Pool *pool, CheckpointWriter *draft)
{
    draft->summaries = world_all_gather(pool, draft->world, draft->own_summary, sizeof *draft->own_summary);
}

bool checkpoint_writer_commit(const CheckpointWriter *draft, CheckpointAssets assets, json_t *description, Error *error)
{
    Pool pool = {0};
    const char *aside = NULL;
    bool ok = checkpoint_assets_write(draft->partial_folder, assets, error) &&
              manifest_write(&pool, draft, assets, description, error) &&
              (path_is_absent(draft->folder) || file_move_aside(&pool, draft->folder, &aside, error)) &&
              file_rename(draft->partial_folder, draft->folder, error);
    pool_free(&pool);
    return ok;
}

void checkpoint_writer_abort(const CheckpointWriter *draft, Error *error)
{
    Error second;
    if (draft->created_folder && !folder_remove(draft->partial_folder, &second))
        error_prefix(error, "%s, after: ", second.message);
}

bool checkpoint_save(const World *world, Backend *backend, SliceList slices, CheckpointAssets assets,
                     json_t *description, const char *folder, Error *error)
{
    Pool pool = {0};
    CheckpointWriter draft;
    bool ok = checkpoint_writer_begin(&pool, world, slices, folder, &draft, error) &&
              world_all_ok(world, checkpoint_writer_write(&draft, backend, slices, error), error);
    if (ok) {
        checkpoint_writer_gather(&pool, &draft);
        ok = world_all_ok(world, world->rank != 0 || checkpoint_writer_commit(&draft, assets, description, error),
                          error);
    }
    if (!ok)
        checkpoint_writer_abort(&draft, error);
    pool_free(&pool);
    return ok;
}
