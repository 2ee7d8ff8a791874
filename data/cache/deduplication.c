#include "data/cache/deduplication.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "data/files/input_files.h"

enum { FIRST_BITS = 10, SLOTS_READ = 16 };

static bool file_fail(Error *error)
{
    return FAIL_RUN(error, "cannot use a temporary file to find duplicates: %s; set TMPDIR to a folder with room",
                    strerror(errno));
}

/* A file's holes, and all beyond its end, are free slots. */
static bool slots_read(const DedupSet *seen, int64_t first, RecordKey keys[SLOTS_READ], Error *error)
{
    memset(keys, 0, SLOTS_READ * sizeof(RecordKey));
    return pread(seen->file, keys, SLOTS_READ * sizeof(RecordKey), first * (int64_t)sizeof(RecordKey)) >= 0 ||
           file_fail(error);
}

/* A key's high bits give its slot, so that a larger table is filled in order. Probing may run past the last one. */
static bool slot_find(const DedupSet *seen, RecordKey key, int64_t *slot, bool *known, Error *error)
{
    RecordKey keys[SLOTS_READ];
    for (int64_t first = (int64_t)(key >> (128 - seen->bits)), i = 0;; i++) {
        *slot = first + i;
        if (i % SLOTS_READ == 0 && !slots_read(seen, *slot, keys, error))
            return false;
        *known = keys[i % SLOTS_READ] == key;
        if (*known || !keys[i % SLOTS_READ])
            return true;
    }
}

static bool key_add(DedupSet *seen, RecordKey key, bool *known, Error *error)
{
    int64_t slot = 0;
    if (!slot_find(seen, key, &slot, known, error))
        return false;
    seen->count += !*known;
    return *known || pwrite(seen->file, &key, sizeof key, slot * (int64_t)sizeof key) == sizeof key || file_fail(error);
}

static bool seen_grow(DedupSet *seen, Error *error)
{
    DedupSet larger = {.bits = seen->bits ? seen->bits + 1 : FIRST_BITS};
    bool ok = scratch_file_open(&larger.pool, &larger.file, error);
    for (int64_t first = 0; ok && larger.count < seen->count; first += SLOTS_READ) {
        RecordKey keys[SLOTS_READ];
        bool known = false;
        ok = slots_read(seen, first, keys, error);
        for (int i = 0; ok && i < SLOTS_READ; i++)
            ok = !keys[i] || key_add(&larger, keys[i], &known, error);
    }
    pool_free(&seen->pool);
    *seen = larger;
    return ok;
}

RecordKey record_key(const Digest *digest)
{
    RecordKey key = 0;
    for (const char *digit = digest->hex; digit < digest->hex + 2 * sizeof key; digit++)
        key = key << 4 | (unsigned)(*digit <= '9' ? *digit - '0' : *digit - 'a' + 10);
    return key ? key : 1;
}

bool dedup_set_contains(const DedupSet *seen, RecordKey key, bool *known, Error *error)
{
    int64_t slot = 0;
    *known = false;
    return !seen->count || slot_find(seen, key, &slot, known, error);
}

bool dedup_set_add(DedupSet *seen, RecordKey key, bool *known, Error *error)
{
    bool half_full = !seen->bits || seen->count >> (seen->bits - 1);
    return (!half_full || seen_grow(seen, error)) && key_add(seen, key, known, error);
}
