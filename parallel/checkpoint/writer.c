/* Saves a distributed checkpoint: the shard files, the assets and the manifest. */
#include "parallel/checkpoint/writer.h"

#include <string.h>

#include "core/config/json.h"

static const char *shard_file_name(Pool *pool, int rank)
{
    return pool_format(pool, "rank-%05d.h5", rank);
}

static bool move_aside_if_present(Pool *pool, const char *path, Error *error)
{
    const char *aside = NULL;
    return path_is_absent(path) || file_move_aside(pool, path, &aside, error);
}

bool checkpoint_assets_write(const char *folder, CheckpointAssets assets, Error *error)
{
    Pool pool = {0};
    bool ok = true;
    for (int i = 0; ok && i < assets.count; i++) {
        const CheckpointAsset *asset = &assets.items[i];
        ok = file_write_atomic(path_join(&pool, folder, asset->name), asset->text.bytes, asset->text.size, error);
    }
    pool_free(&pool);
    return ok;
}

static json_t *assets_to_json(CheckpointAssets assets)
{
    json_t *list = json_array();
    for (int i = 0; i < assets.count; i++) {
        Text text = assets.items[i].text;
        Digest digest = sha256_of(text.bytes, text.size);
        CheckpointFile file = {.name = assets.items[i].name, .sha256 = digest.hex, .bytes = text.size};
        json_array_append_new(list, fields_to_json(checkpoint_file_fields, &file));
    }
    return list;
}

/* Returns the manifest's text, whose last value is its digest of itself. */
static Text manifest_format(Pool *pool, json_t *manifest)
{
    int length = sizeof(Digest) - 1;
    json_object_set_new(manifest, CHECKPOINT_SELF_DIGEST_KEY, json_string(pool_format(pool, "%0*d", length, 0)));
    Text text = {.bytes = pool_format(pool, "%s\n", json_format(pool, manifest, JSON_INDENT(2)))};
    text.size = (int64_t)strlen(text.bytes);
    char *digits = strrchr(text.bytes, '"') - length;
    Digest digest = checkpoint_manifest_digest(text, digits);
    memcpy(digits, digest.hex, (size_t)length);
    return text;
}

static bool manifest_write(Pool *pool, const CheckpointWriter *writer, CheckpointAssets assets, json_t *description,
                           Error *error)
{
    const char *folder = writer->partial_folder;
    json_t *files = json_own(pool, json_array());
    for (int rank = 0; rank < writer->summary_count; rank++) {
        const ShardFileSummary *summary = &writer->summaries[rank];
        if (!summary->digest.hex[0])
            continue;
        CheckpointFile file = {
            .name = shard_file_name(pool, rank), .sha256 = summary->digest.hex, .bytes = summary->bytes};
        if (!path_exists(path_join(pool, folder, file.name)))
            return FAIL_RUN(
                error, "rank 0 cannot see the file that rank %d wrote in %s; all ranks must share the output folder",
                rank, folder);
        json_array_append_new(files, fields_to_json(checkpoint_file_fields, &file));
    }
    json_t *manifest = json_own(pool, json_pack("{s:i}", "format_version", CHECKPOINT_PLAIN_FORMAT_VERSION));
    json_object_update(manifest, description);
    json_object_set_new(manifest, "assets", assets_to_json(assets));
    json_object_set(manifest, "files", files);
    Text text = manifest_format(pool, manifest);
    if (text.size > DOCUMENT_MAX_BYTES)
        return FAIL_RUN(error, "a manifest of %zu shards would be larger than the %d MiB that can be read back",
                        json_array_size(files), (int)(DOCUMENT_MAX_BYTES / MIB));
    return file_write_atomic(path_join(pool, folder, CHECKPOINT_MANIFEST), text.bytes, text.size, error);
}

/* Collective. */
static bool writer_open(Pool *pool, const World *world, const char *folder, CheckpointWriter *writer, Error *error)
{
    const char *partial = pool_format(pool, "%s" CHECKPOINT_PARTIAL_SUFFIX, folder);
    *writer = (CheckpointWriter){
        .world = world,
        .folder = folder,
        .partial_folder = partial,
        .own_summary = POOL_NEW(pool, ShardFileSummary, 1),
    };
    if (world->rank == 0)
        writer->created_folder = move_aside_if_present(pool, partial, error) && folder_create(partial, error);
    return world_all_ok(world, world->rank != 0 || writer->created_folder, error);
}

static bool shard_begin(Pool *pool, CheckpointWriter *writer, int rank, SliceList slices, Error *error)
{
    const char *path = path_join(pool, writer->partial_folder, shard_file_name(pool, rank));
    return !slices.count || shard_file_create(pool, path, slices, &writer->file, error);
}

bool checkpoint_writer_begin(Pool *pool, const World *world, SliceList slices, const char *folder,
                             CheckpointWriter *writer, Error *error)
{
    return writer_open(pool, world, folder, writer, error) &&
           world_all_ok(world, shard_begin(pool, writer, world->rank, slices, error), error);
}

bool checkpoint_writer_write(const CheckpointWriter *writer, Backend *backend, SliceList slices, Error *error)
{
    if (!slices.count)
        return true;
    if (!shard_file_write_values(&writer->file, backend, slices, error))
        return false;
    writer->own_summary->bytes = path_size(writer->file.path);
    return sha256_of_file(writer->file.path, &writer->own_summary->digest, error);
}

void checkpoint_writer_gather(Pool *pool, CheckpointWriter *writer)
{
    Text own = {(char *)writer->own_summary, sizeof *writer->own_summary};
    writer->summaries = (const ShardFileSummary *)world_gather(pool, writer->world, own, NULL).bytes;
    writer->summary_count = writer->world->size;
}

bool checkpoint_writer_commit(const CheckpointWriter *writer, CheckpointAssets assets, json_t *description,
                              Error *error)
{
    Pool pool = {0};
    bool ok = checkpoint_assets_write(writer->partial_folder, assets, error) &&
              manifest_write(&pool, writer, assets, description, error) &&
              move_aside_if_present(&pool, writer->folder, error) &&
              file_rename(writer->partial_folder, writer->folder, error);
    pool_free(&pool);
    return ok;
}

void checkpoint_writer_abort(const CheckpointWriter *writer, Error *error)
{
    Error removal;
    if (writer->created_folder && !folder_remove(writer->partial_folder, &removal))
        error_prefix(error, "%s, after: ", removal.message);
}

bool checkpoint_save_shards(const SliceList *shards, int count, CheckpointAssets assets, json_t *description,
                            const char *folder, Error *error)
{
    Pool pool = {0};
    const World alone = {.size = 1};
    CheckpointWriter writer;
    ShardFileSummary *summaries = POOL_NEW(&pool, ShardFileSummary, count);
    bool ok = writer_open(&pool, &alone, folder, &writer, error);
    for (int i = 0; ok && i < count; i++) {
        writer.own_summary = &summaries[i];
        ok = shard_begin(&pool, &writer, i, shards[i], error) &&
             checkpoint_writer_write(&writer, NULL, shards[i], error);
    }
    writer.summaries = summaries;
    writer.summary_count = count;
    ok = ok && checkpoint_writer_commit(&writer, assets, description, error);
    if (!ok)
        checkpoint_writer_abort(&writer, error);
    pool_free(&pool);
    return ok;
}
