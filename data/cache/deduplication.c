/* A hash table on disk with linear probing, which doubles when it is half full. */
#include "data/cache/deduplication.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "data/files/input_files.h"

enum { FIRST_BITS = 10, SLOTS_PER_READ = 16 };

static bool file_fail(Error *error)
{
    return FAIL_RUN(error, "cannot use a temporary file to find duplicates: %s; set TMPDIR to a folder with room",
                    strerror(errno));
}

/* A file's holes, and all beyond its end, are free slots. */
static bool slots_read(const DedupSet *set, int64_t first, RecordKey keys[SLOTS_PER_READ], Error *error)
{
    memset(keys, 0, SLOTS_PER_READ * sizeof(RecordKey));
    return pread(set->file, keys, SLOTS_PER_READ * sizeof(RecordKey), first * (int64_t)sizeof(RecordKey)) >= 0 ||
           file_fail(error);
}

/* A key's high bits give its slot, so that a larger table is filled in order. Probing may run past the last one. */
static bool slot_find(const DedupSet *set, RecordKey key, int64_t *slot, bool *found, Error *error)
{
    RecordKey keys[SLOTS_PER_READ];
    int64_t first = (int64_t)(key >> (128 - set->bits));
    for (int64_t i = 0;; i++) {
        *slot = first + i;
        if (i % SLOTS_PER_READ == 0 && !slots_read(set, *slot, keys, error))
            return false;
        *found = keys[i % SLOTS_PER_READ] == key;
        if (*found || !keys[i % SLOTS_PER_READ])
            return true;
    }
}

static bool key_add(DedupSet *set, RecordKey key, bool *found, Error *error)
{
    int64_t slot = 0;
    if (!slot_find(set, key, &slot, found, error))
        return false;
    if (*found)
        return true;
    set->count++;
    return descriptor_write_at(set->file, &key, sizeof key, slot * (int64_t)sizeof key) || file_fail(error);
}

static bool dedup_set_grow(DedupSet *set, Error *error)
{
    DedupSet larger = {.bits = set->bits ? set->bits + 1 : FIRST_BITS};
    bool ok = scratch_file_open(&larger.pool, &larger.file, error);
    for (int64_t first = 0; ok && larger.count < set->count; first += SLOTS_PER_READ) {
        RecordKey keys[SLOTS_PER_READ];
        bool found = false;
        ok = slots_read(set, first, keys, error);
        for (int i = 0; ok && i < SLOTS_PER_READ; i++)
            ok = !keys[i] || key_add(&larger, keys[i], &found, error);
    }
    pool_free(&set->pool);
    *set = larger;
    return ok;
}

RecordKey record_key(const Digest *digest)
{
    RecordKey key = 0;
    for (const char *digit = digest->hex; digit < digest->hex + 2 * sizeof key; digit++)
        key = key << 4 | (unsigned)(*digit <= '9' ? *digit - '0' : *digit - 'a' + 10);
    return key ? key : 1;
}

bool dedup_set_contains(const DedupSet *set, RecordKey key, bool *found, Error *error)
{
    int64_t slot = 0;
    *found = false;
    return !set->count || slot_find(set, key, &slot, found, error);
}

bool dedup_set_add(DedupSet *set, RecordKey key, bool *found, Error *error)
{
    bool half_full = !set->bits || set->count >> (set->bits - 1);
    return (!half_full || dedup_set_grow(set, error)) && key_add(set, key, found, error);
}
