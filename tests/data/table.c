/* Tables give back what was written, or an error. */
#include "data/cache/table.h"

#include <hdf5.h>
#ifdef MINX_SANITIZED
#include <sanitizer/lsan_interface.h>
#endif

#include "core/math/rng.h"
#include "tests/support/suite.h"

SUITE(table);

enum { IDS = 30000, OFFSETS = 5000, COUNT = 77 };

static int32_t id_at(int64_t index, int64_t salt)
{
    return (int32_t)(1 + random_bits((uint64_t)salt, (uint64_t)index) % UINT16_MAX);
}

static void table_put(TableFile file, int64_t salt)
{
    Pool pool = {0};
    Table *table = table_create(&pool, file);
    Column *ids = table_column(table, "ids", COLUMN_TYPE_UINT16);
    Column *offsets = table_column(table, "offsets", COLUMN_TYPE_INT64);
    for (int64_t i = 0; i < IDS; i++)
        column_append(ids, &(int32_t){id_at(i, salt)}, 1);
    for (int64_t i = 0; i < OFFSETS; i++)
        column_append(offsets, &(int64_t){3 * i + salt}, 1);
    table_transfer_count(table, "count", &(int64_t){COUNT + salt});
    ASSERT_OK(table_finish(table, test_error()));
    pool_free(&pool);
}

/* Whether all could be read. Whatever is read must be what table_put wrote without salt. */
static bool table_reads(Table *table, const Column *ids, const Column *offsets, int64_t count, const char *label)
{
    if (!table_check(table, test_error()))
        return false;
    cr_assert(count == COUNT && column_size(ids) == IDS && column_size(offsets) == OFFSETS, "%s", label);
    bool is_whole = true;
    for (int64_t first = 0; first < IDS; first += OFFSETS) {
        int32_t read[OFFSETS];
        bool ok = column_read(ids, (Range){first, OFFSETS}, read, test_error());
        for (int64_t i = 0; ok && i < OFFSETS; i++)
            if (read[i] != id_at(first + i, 0))
                cr_assert_fail("%s", label);
        is_whole &= ok;
    }
    int64_t read[OFFSETS];
    bool ok = column_read(offsets, (Range){0, OFFSETS}, read, test_error());
    for (int64_t i = 0; ok && i < OFFSETS; i++)
        if (read[i] != 3 * i)
            cr_assert_fail("%s", label);
    return is_whole && ok;
}

/* The file takes the damaged bytes before it is opened, or afterwards. */
static bool damaged_reads(Text sound, Text damaged, bool while_open, const char *label)
{
    Pool pool = {0};
    Text first = while_open ? sound : damaged;
    bytes_put("t.h5", first.bytes, first.size);
    Table *table = table_open(&pool, (TableFile){"t.h5", "mine"});
    const Column *ids = table_column(table, "ids", COLUMN_TYPE_UINT16);
    const Column *offsets = table_column(table, "offsets", COLUMN_TYPE_INT64);
    int64_t count = 0;
    table_transfer_count(table, "count", &count);
    FILE *file = fopen("t.h5", "wbe");
    cr_assert(file && fwrite(damaged.bytes, 1, (size_t)damaged.size, file) == (size_t)damaged.size && !fclose(file));
    bool reads = table_reads(table, ids, offsets, count, label);
    if (!reads)
        EXPECT_CONTAINS(test_error()->message, "cannot read the token cache t.h5: it is damaged");
    pool_free(&pool);
    return reads;
}

static Text damage_random(Rng *rng, Text sound, Text foreign)
{
    Text bytes = {memcpy(POOL_NEW(test_pool(), char, sound.size), sound.bytes, (size_t)sound.size), sound.size};
    int64_t size = (int64_t)1 << rng_integer(rng, 0, 15);
    /* HDF5's own structures lie mostly at the start. */
    int64_t at = rng_integer(rng, 0, rng_one_in(rng, 3) ? 8 * KIB : sound.size - size);
    int64_t other = rng_integer(rng, 0, sound.size - size);
    enum { FLIP_BIT, ZERO, TRUNCATE, COPY_FROM_ELSEWHERE, COPY_FROM_FOREIGN };
    int64_t damage = rng_integer(rng, FLIP_BIT, COPY_FROM_FOREIGN);
    if (damage == FLIP_BIT)
        bytes.bytes[at] = (char)(bytes.bytes[at] ^ 1 << rng_integer(rng, 0, 7));
    else if (damage == ZERO)
        memset(bytes.bytes + at, 0, (size_t)size);
    else if (damage == TRUNCATE)
        bytes.size = at;
    else
        memcpy(bytes.bytes + at, damage == COPY_FROM_ELSEWHERE ? sound.bytes + other : foreign.bytes + at,
               (size_t)size);
    return bytes;
}

Test(table, no_damage_gives_other_values)
{
    enum { CASES = 300 };
    table_put((TableFile){"sound.h5", "mine"}, 0);
    table_put((TableFile){"foreign.h5", "theirs"}, 1);
    Text sound = text_get("sound.h5");
    Text foreign = text_get("foreign.h5");
    cr_assert(damaged_reads(sound, sound, false, "sound") && foreign.size == sound.size);
    cr_expect_not(damaged_reads(sound, foreign, false, "foreign") || damaged_reads(sound, foreign, true, "foreign"));
#ifdef MINX_SANITIZED
    /* HDF5 1.10 loses an object's header whose checksum is wrong. It must not be a recycled block from before. */
    H5garbage_collect();
    __lsan_disable();
#endif
    int refused = 0;
    for (int seed = 0; seed < CASES; seed++) {
        Rng rng = rng_create("table damage", seed);
        Text damaged = damage_random(&rng, sound, foreign);
        refused += !damaged_reads(sound, damaged, seed % 2, pool_format(test_pool(), "seed %d", seed));
    }
#ifdef MINX_SANITIZED
    __lsan_enable();
#endif
    /* The rest fell on bytes that hold nothing, or that had been read. */
    cr_expect_gt(refused, CASES / 2);
}

static void dataset_swap_starts(hid_t file, const char *name, hid_t type, size_t bytes)
{
    hid_t dataset = H5Dopen2(file, name, H5P_DEFAULT);
    char *values = POOL_NEW(test_pool(), char, MIB);
    cr_assert_geq(H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values), 0);
    for (size_t i = 0; i < bytes; i++) {
        char first = values[i];
        values[i] = values[bytes + i];
        values[bytes + i] = first;
    }
    cr_assert(H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values) >= 0 && H5Dclose(dataset) >= 0);
}

static void blocks_swap(hid_t file)
{
    dataset_swap_starts(file, "ids", H5T_NATIVE_INT32, TABLE_BLOCK_BYTES);
    dataset_swap_starts(file, "ids_sha256", H5T_NATIVE_UINT8, 32);
}

static void column_shorten(hid_t file)
{
    hid_t dataset = H5Dopen2(file, "offsets", H5P_DEFAULT);
    cr_assert(H5Dset_extent(dataset, (hsize_t[]){TABLE_BLOCK_BYTES / sizeof(int64_t)}) >= 0 && H5Dclose(dataset) >= 0);
}

static void count_change(hid_t file)
{
    char text[KIB] = "";
    hid_t dataset = H5Dopen2(file, "summary", H5P_DEFAULT);
    cr_assert_geq(H5Dread(dataset, H5T_NATIVE_UINT8, H5S_ALL, H5S_ALL, H5P_DEFAULT, text), 0);
    cr_assert_str_eq(text, "{\"count\":77,\"ids_size\":30000,\"offsets_size\":5000}");
    text[strlen("{\"count\":")] = '8';
    cr_assert(H5Dwrite(dataset, H5T_NATIVE_UINT8, H5S_ALL, H5S_ALL, H5P_DEFAULT, text) >= 0 && H5Dclose(dataset) >= 0);
}

static void version_lower(hid_t file)
{
    hid_t attribute = H5Aopen(file, "format_version", H5P_DEFAULT);
    cr_assert(H5Awrite(attribute, H5T_NATIVE_INT, &(int){1}) >= 0 && H5Aclose(attribute) >= 0);
}

Test(table, an_edit_that_leaves_sound_hdf5_is_refused)
{
    static void (*const edits[])(hid_t) = {blocks_swap, column_shorten, count_change, version_lower};
    for (int i = 0; i < COUNT_OF(edits); i++) {
        table_put((TableFile){"edited.h5", "mine"}, 0);
        hid_t file = H5Fopen("edited.h5", H5F_ACC_RDWR, H5P_DEFAULT);
        edits[i](file);
        cr_assert_geq(H5Fclose(file), 0);
        Text edited = text_get("edited.h5");
        cr_expect_not(damaged_reads(edited, edited, false, "edit"), "edit %d", i);
    }
}

Test(table, any_appending_and_truncating_reads_back)
{
    enum { MAX_VALUES = 3 * MIB / sizeof(int32_t), CHANGES = 12 };
    int32_t *expected = POOL_NEW(test_pool(), int32_t, MAX_VALUES);
    int32_t *read = POOL_NEW(test_pool(), int32_t, MAX_VALUES);
    for (int seed = 0; seed < 10; seed++) {
        Pool pool = {0};
        Rng rng = rng_create("table changes", seed);
        Table *table = table_create(&pool, (TableFile){"t.h5", "mine"});
        Column *column = table_column(table, "ids", COLUMN_TYPE_INT32);
        int64_t size = 0;
        for (int change = 0; change < CHANGES; change++) {
            int64_t next = rng_integer(&rng, 0, MAX_VALUES);
            next -= rng_one_in(&rng, 3) ? next % (TABLE_BLOCK_BYTES / 4) : 0;
            for (int64_t i = size; i < next; i++)
                expected[i] = id_at(i, change);
            if (next < size)
                column_truncate(column, next);
            else
                column_append(column, expected + size, next - size);
            size = next;
        }
        ASSERT_OK(table_finish(table, test_error()));
        column = table_column(table_open(&pool, (TableFile){"t.h5", "mine"}), "ids", COLUMN_TYPE_INT32);
        int64_t middle = rng_integer(&rng, 0, size);
        ASSERT_OK(column_size(column) == size && column_read(column, (Range){0, middle}, read, test_error()) &&
                  column_read(column, (Range){middle, size - middle}, read + middle, test_error()));
        cr_expect(memcmp(read, expected, (size_t)size * sizeof *read) == 0, "seed %d", seed);
        pool_free(&pool);
    }
}
