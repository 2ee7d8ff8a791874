/* Edits tensors in HDF5 files, and makes the fingerprint and the digests agree again. */
#include "tests/launch/support/forgery.h"

#include <hdf5.h>
#include <stdlib.h>

#include "core/math/portable_math.h"
#include "core/sha256.h"
#include "kernels/reference/reference.h"
#include "models/training/step/train_state.h"
#include "models/weights/checkpoint/run_folder.h"

const char *checkpoint_at(const char *run, int64_t step)
{
    return run_checkpoint_path(test_pool(), run, step);
}

static bool shard_read(const char *path, const char *name, ForgedShard *shard)
{
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    hid_t file = H5Fopen(path, H5F_ACC_RDONLY, H5P_DEFAULT);
    cr_assert_geq(file, 0, "%s: no %s", path, name);
    hid_t dataset = H5Dopen2(file, name, H5P_DEFAULT);
    if (dataset >= 0) {
        hsize_t size[2] = {1, 1};
        int64_t offset[2] = {0, 0};
        hid_t space = H5Dget_space(dataset);
        hid_t attribute = H5Aopen(dataset, "offset", H5P_DEFAULT);
        cr_assert(H5Sget_simple_extent_dims(space, size, NULL) > 0 &&
                  H5Aread(attribute, H5T_NATIVE_INT64, offset) >= 0);
        *shard = (ForgedShard){.file = path,
                               .name = name,
                               .values = POOL_NEW(test_pool(), float, (int64_t)(size[0] * size[1])),
                               .rows = (int64_t)size[0],
                               .columns = (int64_t)size[1],
                               .first_row = offset[0],
                               .first_column = offset[1]};
        cr_assert_geq(H5Dread(dataset, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, shard->values), 0);
        H5Aclose(attribute);
        H5Sclose(space);
        H5Dclose(dataset);
    }
    H5Fclose(file);
    return dataset >= 0;
}

ForgedShard forged_shard_read(const char *checkpoint, const char *name)
{
    ForgedShard shard;
    int rank = 0;
    while (!shard_read(pool_format(test_pool(), "%s/rank-%05d.h5", checkpoint, rank), name, &shard))
        rank++;
    return shard;
}

static TensorRegion shard_region(ForgedShard shard)
{
    Slice slice = {.name = shard.name,
                   .values = tensor_shape(DTYPE_F32, shard.rows, shard.columns),
                   .first_row = shard.first_row,
                   .first_column = shard.first_column};
    slice.values.data = shard.values;
    return slice_region(&slice, 0);
}

static uint64_t region_fingerprint(TensorRegion region)
{
    uint64_t sum = 0;
    reference_fingerprint(NULL, &(FingerprintArgs){&sum, region});
    return sum;
}

uint64_t forged_shard_write(ForgedShard shard)
{
    ForgedShard before;
    cr_assert(shard_read(shard.file, shard.name, &before));
    hid_t file = H5Fopen(shard.file, H5F_ACC_RDWR, H5P_DEFAULT);
    hid_t dataset = H5Dopen2(file, shard.name, H5P_DEFAULT);
    cr_assert(H5Dwrite(dataset, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, shard.values) >= 0 &&
              H5Dclose(dataset) >= 0 && H5Fclose(file) >= 0);
    return region_fingerprint(shard_region(shard)) - region_fingerprint(shard_region(before));
}

/* David Wagner's generalised birthday algorithm (CRYPTO 2002): of eight lists of changes, pairs are merged so that 16
 * more low bits of their sums vanish at each level, and at the last all the rest. */
enum { LEVELS = 3, ELEMENTS = 1 << LEVELS, LEVEL_BITS = 16, FLIPS = 1 << 17, MAX_CHANGES = 1 << 18 };

typedef struct {
    uint64_t sum;
    uint32_t flips[ELEMENTS];
} Change;

typedef struct {
    Change *items;
    int count;
} Changes;

static Changes changes_of_element(Pool *pool, ForgedShard shard, int element, uint64_t added)
{
    Changes changes = {POOL_NEW(pool, Change, FLIPS), FLIPS};
    float value = shard.values[element];
    TensorRegion region = shard_region((ForgedShard){.name = shard.name,
                                                     .values = &value,
                                                     .rows = 1,
                                                     .columns = 1,
                                                     .first_row = shard.first_row + element / shard.columns,
                                                     .first_column = shard.first_column + element % shard.columns});
    uint64_t before = region_fingerprint(region);
    for (uint32_t flip = 0; flip < FLIPS; flip++) {
        value = float_from_bits(float_bits(shard.values[element]) ^ flip);
        changes.items[flip].sum = region_fingerprint(region) - before + (element ? 0 : added);
        changes.items[flip].flips[element] = flip;
    }
    return changes;
}

static Changes changes_find(Pool *pool, ForgedShard shard, int level, int first, uint64_t added)
{
    if (!level)
        return changes_of_element(pool, shard, first, added);
    Changes left = changes_find(pool, shard, level - 1, first, added);
    Changes right = changes_find(pool, shard, level - 1, first + (1 << (level - 1)), added);
    int shift = LEVEL_BITS * (level - 1);
    /* A hash table of the right list by this level's bits, as linked lists whose indices count from 1. */
    int *heads = POOL_NEW(pool, int, 1 << LEVEL_BITS);
    int *next = POOL_NEW(pool, int, right.count + 1);
    for (int j = 1; j <= right.count; j++) {
        next[j] = heads[(uint16_t)(right.items[j - 1].sum >> shift)];
        heads[(uint16_t)(right.items[j - 1].sum >> shift)] = j;
    }
    Changes merged = {POOL_NEW(pool, Change, MAX_CHANGES)};
    for (const Change *a = left.items; a < left.items + left.count; a++) {
        for (int j = heads[(uint16_t)(-a->sum >> shift)]; j && merged.count < MAX_CHANGES; j = next[j]) {
            Change both = right.items[j - 1];
            both.sum += a->sum;
            for (int i = 0; i < ELEMENTS; i++)
                both.flips[i] |= a->flips[i];
            if (level < LEVELS || !both.sum)
                merged.items[merged.count++] = both;
        }
    }
    return merged;
}

void fingerprint_restore(const char *checkpoint, uint64_t added)
{
    Pool pool = {0};
    ForgedShard shard = forged_shard_read(checkpoint, "second_moment/model.layers.0.mlp.up_proj.weight");
    Changes changes = changes_find(&pool, shard, LEVELS, 0, added);
    cr_assert_gt(changes.count, 0);
    for (int i = 0; i < ELEMENTS; i++)
        shard.values[i] = float_from_bits(float_bits(shard.values[i]) ^ changes.items->flips[i]);
    pool_free(&pool);
    cr_assert_eq(forged_shard_write(shard) + added, 0);
}

void fingerprint_rewrite(const char *run, int64_t step, uint64_t added)
{
    const char *folder = checkpoint_at(run, step);
    const char *before = TEXT_AT(json_read_or_fail(path_join(test_pool(), folder, "manifest.json")), "fingerprint");
    NumberText after = fingerprint_text(strtoull(before, NULL, 16) + added);
    manifest_edit(folder, "fingerprint", json_string(after.text));
    line_edit(run, step, "fingerprint", json_string(after.text));
}

static json_t *file_digest(const char *path)
{
    Digest digest;
    ASSERT_OK(sha256_of_file(path, &digest, test_error()));
    return json_string(digest.hex);
}

static void listed_files_restore(const char *folder, const json_t *files)
{
    size_t index = 0;
    json_t *file = NULL;
    json_array_foreach (files, index, file) {
        const char *path = path_join(test_pool(), folder, TEXT_AT(file, "name"));
        json_object_set_new(file, "bytes", json_integer(path_size(path)));
        json_object_set_new(file, "sha256", file_digest(path));
    }
}

/* Hashes the metrics up to the end of the step's line, or of the file if it has none. */
static json_t *metrics_digest(const char *run, int64_t step)
{
    Text text = text_get(path_join(test_pool(), run, "metrics.jsonl"));
    const char *line = strstr(text.bytes, pool_format(test_pool(), "{\"step\": %lld,", (long long)step));
    const char *end = line ? strchr(line, '\n') : NULL;
    return json_string(sha256_of(text.bytes, end ? end + 1 - text.bytes : text.size).hex);
}

/* `verify` prints what the hash should be. */
void curriculum_hash_restore(const char *checkpoint)
{
    static const char words[] = "tokenizer and data, ";
    const char *right = strstr(shell_run("minx-audit verify %s", checkpoint).out, words);
    if (right)
        manifest_edit(checkpoint, "curriculum_hash", json_stringn(right + strlen(words), 64));
}

void digests_restore(const char *run)
{
    CheckpointList list;
    ASSERT_OK(run_list_checkpoints(test_pool(), run, &list, test_error()));
    for (int i = 0; i < list.count; i++) {
        const char *folder = checkpoint_at(run, list.steps[i]);
        const char *path = path_join(test_pool(), folder, "manifest.json");
        json_t *manifest = json_read_or_fail(path);
        json_t *parent = json_object_get(manifest, "parent");
        listed_files_restore(folder, json_object_get(manifest, "files"));
        listed_files_restore(folder, json_object_get(manifest, "assets"));
        json_object_set_new(manifest, "metrics_sha256", metrics_digest(run, list.steps[i]));
        if (i && json_integer_value(json_object_get(parent, "step")) == list.steps[i - 1]) {
            const char *before = path_join(test_pool(), checkpoint_at(run, list.steps[i - 1]), "manifest.json");
            json_object_set_new(parent, "manifest_sha256", file_digest(before));
            json_object_set(parent, "fingerprint", json_object_get(json_read_or_fail(before), "fingerprint"));
        }
        manifest_rewrite(folder, manifest);
    }
}
