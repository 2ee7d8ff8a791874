/* Hashes each tensor as f32, and then the list of those digests. The ranks form a pipeline: each adds its stripe of a
 * tensor's rows to the hash, and hands the hash's state on. So no rank reads a whole tensor, nor all the shard files
 * that hold one. */
#include "models/weights/sources/digest.h"

#include <stdlib.h>
#include <string.h>

enum {
    CHUNK_FLOATS = 4 * MIB,
    MAX_PIPELINE_RANKS = 1024, /* each further one would add more latency than it saves in reading */
};

/* The first `size` ranks of the world. */
typedef struct {
    const World *world;
    int size;
    const ModelSource *source;
    bool ok; /* after a failure a rank reads no more, but still hands the states on */
    Error *error;
} HashPipeline;

static int tensors_compare(const void *a, const void *b)
{
    return strcmp(((const NamedTensor *)a)->part.name, ((const NamedTensor *)b)->part.name);
}

/* Returns the state after this rank's stripe. Its first chunk is read while the ranks before it are still hashing. */
static Sha256State stripe_hash(HashPipeline *pipeline, const NamedTensor *tensor)
{
    Pool pool = {0};
    int rank = pipeline->world->rank;
    Range stripe = range_split(tensor->part.rows, pipeline->size, rank);
    Range columns = {0, max_i64(1, tensor->spec->columns)};
    int64_t chunk_rows = min_i64(stripe.count, ceil_div(CHUNK_FLOATS, columns.count));
    float *values = POOL_NEW(&pool, float, (chunk_rows * columns.count));
    Sha256State state = sha256_state_init();
    int64_t row = stripe.first;
    do {
        Range rows = range_chunk(range_end(stripe), row, chunk_rows);
        if (pipeline->ok && rows.count)
            pipeline->ok = source_read_part(pipeline->source, tensor->part, tensor->spec->columns, rows, columns,
                                            values, pipeline->error);
        if (rank > 0 && row == stripe.first)
            world_receive(pipeline->world, rank - 1, &state, sizeof state);
        sha256_state_update(&state, values, rows.count * columns.count * (int64_t)sizeof *values);
        row = range_end(rows);
    } while (pipeline->ok && row < range_end(stripe));
    pool_free(&pool);
    return state;
}

/* On the pipeline's last rank, returns the hash of the list that sha256sum would print if each tensor were a file of
 * floats. */
static Digest tensors_hash(Pool *pool, HashPipeline *pipeline, NamedTensors tensors)
{
    int next = pipeline->world->rank + 1;
    Sha256 list = sha256_init();
    for (const NamedTensor *tensor = tensors.items; tensor < tensors.items + tensors.count; tensor++) {
        Sha256State state = stripe_hash(pipeline, tensor);
        if (next < pipeline->size) {
            world_send(pipeline->world, next, &state, sizeof state);
            continue;
        }
        const char *line = pool_format(pool, "%s  %s\n", sha256_state_final(state).hex, tensor->part.name);
        sha256_update(&list, line, (int64_t)strlen(line));
    }
    return sha256_final(&list);
}

bool weights_digest(Log *log, const World *world, const Model *model, ModelSource source, Digest *digest, Error *error)
{
    Pool pool = {0};
    NamedTensors all = model_named_tensors(&pool, model);
    NamedTensors tensors = {all.items};
    for (int i = 0; i < all.count; i++)
        if (!source.lora || !all.items[i].spec->in_base)
            tensors.items[tensors.count++] = all.items[i];
    source.base = NULL;
    qsort(tensors.items, (size_t)tensors.count, sizeof *tensors.items, tensors_compare);
    HashPipeline pipeline = {
        .world = world,
        .size = (int)min_i64(world->size, MAX_PIPELINE_RANKS),
        .source = &source,
        .ok = true,
        .error = error,
    };
    if (world->rank < pipeline.size) {
        pipeline.ok = source_open_weights(&pool, log, model, &source, error);
        *digest = tensors_hash(&pool, &pipeline, tensors);
    }
    pool_free(&pool);
    if (!world_all_ok(world, pipeline.ok, error))
        return false;
    world_broadcast(world, pipeline.size - 1, digest, sizeof *digest);
    return true;
}
