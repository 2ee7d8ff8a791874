#include "data/batch.h"

#include "kernels/ops.h"

static int64_t feature_count(BatchShape shape)
{
    return shape.sequences * shape.feature_length * shape.feature_width;
}

Batch batch_create(Pool *pool, BatchShape shape)
{
    return (Batch){
        .shape = shape,
        .ids = POOL_NEW(pool, int32_t, shape.sequences * shape.length),
        .targets = POOL_NEW(pool, int32_t, shape.sequences * shape.length),
        .positions = POOL_NEW(pool, int32_t, shape.sequences * shape.length),
        .features = POOL_NEW(pool, float, feature_count(shape)),
        .sources = POOL_NEW(pool, int, shape.sequences),
    };
}

int64_t batch_bytes(BatchShape shape)
{
    return 2 * (shape.sequences * (3 * shape.length + 1) + feature_count(shape)) * (int64_t)sizeof(int32_t);
}

void batch_fill_row(Batch *batch, int64_t row, Window window)
{
    int32_t position = 0;
    for (int64_t i = 0, at = row * batch->shape.length; i < batch->shape.length; i++, at++) {
        bool padding = i + 1 >= window.count;
        batch->ids[at] = padding ? window.end_token : window.tokens[i];
        /* A document that cannot see the next one is not asked to predict it. */
        bool ends_document = window.separates && !padding && batch->ids[at] == window.end_token;
        batch->targets[at] = padding || ends_document ? IGNORED_TARGET : window.tokens[i + 1];
        batch->positions[at] = position;
        position = ends_document ? 0 : position + 1;
    }
}

int64_t batch_count_targets(const Batch *batch)
{
    if (batch->is_partial)
        return batch->known_targets;
    int64_t count = 0;
    for (int64_t i = 0; i < batch->shape.sequences * batch->shape.length; i++)
        count += batch->targets[i] != IGNORED_TARGET;
    return count;
}

Digest batch_digest(const Batch *batch)
{
    int64_t bytes = batch->shape.sequences * batch->shape.length * (int64_t)sizeof(int32_t);
    Sha256 hash = sha256_begin();
    sha256_add(&hash, batch->ids, bytes);
    sha256_add(&hash, batch->targets, bytes);
    sha256_add(&hash, batch->positions, bytes);
    sha256_add(&hash, batch->features, feature_count(batch->shape) * (int64_t)sizeof(float));
    return sha256_end(&hash);
}
