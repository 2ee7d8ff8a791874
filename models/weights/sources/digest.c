/* Hashes each tensor as f32, and then the list of those digests. */
#include "models/weights/sources/digest.h"

#include <stdlib.h>
#include <string.h>

enum { CHUNK_FLOATS = 4 * MIB };

typedef struct {
    ParameterPart part;
    int64_t columns; /* 0 for a vector */
    Digest digest;
} TensorDigest;

static int entries_compare(const void *a, const void *b)
{
    return strcmp(((const TensorDigest *)a)->part.name, ((const TensorDigest *)b)->part.name);
}

static bool entry_digest(const ModelSource *source, TensorDigest *entry, Error *error)
{
    Pool pool = {0};
    Range columns = {0, max_i64(1, entry->columns)};
    int64_t chunk_rows = min_i64(entry->part.rows, ceil_div(CHUNK_FLOATS, columns.count));
    float *values = POOL_NEW(&pool, float, (chunk_rows * columns.count));
    Sha256 hash = sha256_init();
    bool ok = true;
    for (int64_t row = 0; ok && row < entry->part.rows; row += chunk_rows) {
        Range rows = range_chunk(entry->part.rows, row, chunk_rows);
        ok = source_read_part(source, entry->part, entry->columns, rows, columns, values, error);
        sha256_update(&hash, values, rows.count * columns.count * (int64_t)sizeof *values);
    }
    entry->digest = sha256_final(&hash);
    pool_free(&pool);
    return ok;
}

/* Hashes the list that sha256sum would print if each tensor were a file of floats. */
static Digest entries_digest(Pool *pool, const World *world, TensorDigest *entries, int count)
{
    Sha256 hash = sha256_init();
    for (int i = 0; i < count; i++) {
        world_broadcast(world, i % world->size, &entries[i].digest, sizeof(Digest));
        const char *line = pool_format(pool, "%s  %s\n", entries[i].digest.hex, entries[i].part.name);
        sha256_update(&hash, line, (int64_t)strlen(line));
    }
    return sha256_final(&hash);
}

bool weights_digest(Log *log, const World *world, const Model *model, ModelSource source, Digest *digest, Error *error)
{
    Pool pool = {0};
    NamedTensors tensors = model_named_tensors(&pool, model);
    int count = tensors.count;
    TensorDigest *entries = POOL_NEW(&pool, TensorDigest, count);
    for (int i = 0; i < count; i++)
        entries[i] = (TensorDigest){tensors.items[i].part, tensors.items[i].spec->columns};
    qsort(entries, (size_t)count, sizeof *entries, entries_compare);

    bool ok = source_open_weights(&pool, log, model, &source, error);
    for (int i = world->rank; ok && i < count; i += world->size)
        ok = entry_digest(&source, &entries[i], error);
    ok = world_all_ok(world, ok, error);
    if (ok)
        *digest = entries_digest(&pool, world, entries, count);
    pool_free(&pool);
    return ok;
}
