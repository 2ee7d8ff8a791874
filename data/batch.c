#include "data/batch.h"

#include <string.h>

#include "kernels/ops.h"

static int64_t content_bytes(BatchShape shape)
{
    return shape.sequences * shape.encoder_length * encoder_row_bytes(&shape.encoder);
}

Batch batch_create(Pool *pool, BatchShape shape)
{
    return (Batch){
        .shape = shape,
        .ids = POOL_NEW(pool, int32_t, shape.sequences * shape.length),
        .targets = POOL_NEW(pool, int32_t, shape.sequences * shape.length),
        .positions = POOL_NEW(pool, int32_t, shape.sequences * shape.length),
        .exhibits = {pool_take(pool, content_bytes(shape), 1),
                     POOL_NEW(pool, int32_t, shape.sequences * shape.encoder_length),
                     POOL_NEW(pool, int32_t, shape.sequences * batch_exhibit_slots(shape)),
                     POOL_NEW(pool, int64_t, shape.sequences * batch_exhibit_slots(shape))},
        .sources = POOL_NEW(pool, int, shape.sequences),
        .lengths = POOL_NEW(pool, int32_t, shape.sequences),
    };
}

int64_t batch_bytes(BatchShape shape)
{
    int64_t indices = 3 * shape.length + 2 + shape.encoder_length + 3 * batch_exhibit_slots(shape);
    return 2 * (shape.sequences * indices * (int64_t)sizeof(int32_t) + content_bytes(shape));
}

void batch_fill_row(Batch *batch, int64_t row, Window window)
{
    int32_t position = 0;
    batch->lengths[row] = (int32_t)min_i64(batch->shape.length, max_i64(0, window.count - 1));
    for (int64_t i = 0, at = row * batch->shape.length; i < batch->shape.length; i++, at++) {
        bool padding = i + 1 >= window.count;
        batch->ids[at] = padding ? window.padding : window.tokens[i];
        /* A document that cannot see the next one is not asked to predict it. */
        bool ends_document = window.is_last && !padding && window.is_last[i];
        batch->targets[at] = padding || ends_document ? IGNORED_TARGET : window.tokens[i + 1];
        batch->positions[at] = position;
        position = ends_document ? 0 : position + 1;
    }
}

void batch_fill_exhibits(Batch *batch, int64_t row, Exhibits exhibits)
{
    BatchShape shape = batch->shape;
    int64_t row_bytes = encoder_row_bytes(&shape.encoder);
    int64_t slots = batch_exhibit_slots(shape);
    char *content = (char *)batch->exhibits.content + row * shape.encoder_length * row_bytes;
    int32_t *positions = batch->exhibits.positions + row * shape.encoder_length;
    int64_t at = 0;
    for (int i = 0; i < exhibits.count; i++) {
        const Exhibit *exhibit = &exhibits.items[i];
        ASSERT(at + exhibit->rows <= shape.encoder_length);
        memcpy(content + at * row_bytes, exhibit_content(exhibit), (size_t)(exhibit->rows * row_bytes));
        for (int32_t position = 0; position < exhibit->rows; position++)
            positions[at++] = position;
    }
    memset(content + at * row_bytes, 0, (size_t)((shape.encoder_length - at) * row_bytes));
    int64_t padding_rows = shape.encoder.exhibit_rows ? shape.encoder.exhibit_rows : shape.encoder_length;
    for (int64_t i = 0; at + i < shape.encoder_length; i++)
        positions[at + i] = (int32_t)(i % padding_rows);
    for (int64_t i = 0; i < slots; i++) {
        batch->exhibits.places[row * slots + i] = i < exhibits.count ? (int32_t)exhibits.items[i].place : NO_PLACE;
        batch->exhibits.numbers[row * slots + i] = i < exhibits.count ? exhibits.items[i].number : 0;
    }
}

/* From `first` until the positions start again. */
static Range positions_follow(const int32_t *positions, int64_t first, int64_t end)
{
    Range run = {first, 0};
    while (range_end(run) < end && positions[range_end(run)] == run.count)
        run.count++;
    return run;
}

bool batch_next_document(const Batch *batch, int64_t row, Range *document)
{
    *document =
        positions_follow(batch->positions, range_end(*document), row * batch->shape.length + batch->lengths[row]);
    return document->count > 0;
}

Range batch_next_prompt(const Batch *batch, int64_t row, Range prompt)
{
    return positions_follow(batch->exhibits.positions, range_end(prompt), (row + 1) * batch->shape.encoder_length);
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
    BatchShape shape = batch->shape;
    int64_t column_bytes = shape.sequences * (int64_t)sizeof(int32_t);
    Sha256 hash = sha256_begin();
    sha256_add(&hash, batch->ids, shape.length * column_bytes);
    sha256_add(&hash, batch->targets, shape.length * column_bytes);
    sha256_add(&hash, batch->positions, shape.length * column_bytes);
    sha256_add(&hash, batch->exhibits.content, content_bytes(shape));
    sha256_add(&hash, batch->exhibits.positions, shape.encoder_length * column_bytes);
    sha256_add(&hash, batch->exhibits.places, batch_exhibit_slots(shape) * column_bytes);
    return sha256_end(&hash);
}
