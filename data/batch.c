/* Fills the rows of a batch, and walks over the documents that are packed into them. */
#include "data/batch.h"

#include <string.h>

#include "kernels/ops.h"

static int64_t row_content_bytes(BatchShape shape)
{
    return shape.encoder_length * encoder_row_bytes(&shape.encoder);
}

Batch batch_create_rows(Pool *pool, BatchShape shape, Range rows)
{
    int64_t tokens = rows.count * shape.sequence_length;
    int64_t spliced = rows.count * batch_spliced_capacity(shape);
    BatchEncoderInputs encoder_inputs = {
        .content = pool_alloc(pool, rows.count * row_content_bytes(shape), 1),
        .positions = POOL_NEW(pool, int32_t, rows.count * shape.encoder_length),
        .placeholder_offsets = POOL_NEW(pool, int32_t, spliced),
        .indices = POOL_NEW(pool, int64_t, spliced),
    };
    return (Batch){
        .shape = shape,
        .rows = rows,
        .input_ids = POOL_NEW(pool, int32_t, tokens),
        .targets = POOL_NEW(pool, int32_t, tokens),
        .positions = POOL_NEW(pool, int32_t, tokens),
        .loss_weights = shape.is_weighted ? POOL_NEW(pool, float, tokens) : NULL,
        .encoder_inputs = encoder_inputs,
        .sources = POOL_NEW(pool, int, rows.count),
        .lengths = POOL_NEW(pool, int32_t, rows.count),
    };
}

Batch batch_create(Pool *pool, BatchShape shape)
{
    return batch_create_rows(pool, shape, (Range){0, shape.batch_size});
}

int64_t batch_bytes(BatchShape shape, int64_t rows)
{
    /* The 32-bit words of one row in the arrays of batch_create_rows. An input's index takes two. */
    int64_t words = 3 * shape.sequence_length + 2 + shape.encoder_length + 3 * batch_spliced_capacity(shape);
    return 2 * rows * (words * (int64_t)sizeof(int32_t) + row_content_bytes(shape));
}

void batch_fill_row(Batch *batch, int64_t row, TokenWindow window)
{
    int32_t position = 0;
    batch->lengths[row] = (int32_t)min_i64(batch->shape.sequence_length, max_i64(0, window.count - 1));
    for (int64_t i = 0, at = row * batch->shape.sequence_length; i < batch->shape.sequence_length; i++, at++) {
        bool padding = i + 1 >= window.count;
        batch->input_ids[at] = padding ? window.pad_token : window.tokens[i];
        /* A document that cannot see the next one is not asked to predict it. */
        bool ends_document = window.ends_document && !padding && window.ends_document[i];
        batch->targets[at] = padding || ends_document ? IGNORE_INDEX : window.tokens[i + 1];
        batch->positions[at] = position;
        position = ends_document ? 0 : position + 1;
    }
}

void batch_fill_encoder_inputs(Batch *batch, int64_t row, EncoderInputs inputs)
{
    BatchShape shape = batch->shape;
    int64_t row_bytes = encoder_row_bytes(&shape.encoder);
    int64_t capacity = batch_spliced_capacity(shape);
    char *content = (char *)batch->encoder_inputs.content + row * shape.encoder_length * row_bytes;
    int32_t *positions = batch->encoder_inputs.positions + row * shape.encoder_length;
    int64_t at = 0;
    for (int i = 0; i < inputs.count; i++) {
        const EncoderInput *input = &inputs.items[i];
        ASSERT(at + input->rows <= shape.encoder_length);
        memcpy(content + at * row_bytes, encoder_input_content(input), (size_t)(input->rows * row_bytes));
        for (int32_t position = 0; position < input->rows; position++)
            positions[at++] = position;
    }
    memset(content + at * row_bytes, 0, (size_t)((shape.encoder_length - at) * row_bytes));
    int64_t padding_rows = shape.encoder.rows_per_input ? shape.encoder.rows_per_input : shape.encoder_length;
    for (int64_t i = 0; at + i < shape.encoder_length; i++)
        positions[at + i] = (int32_t)(i % padding_rows);
    for (int64_t i = 0; i < capacity; i++) {
        batch->encoder_inputs.placeholder_offsets[row * capacity + i] =
            i < inputs.count ? (int32_t)inputs.items[i].placeholder_offset : NO_PLACEHOLDER;
        batch->encoder_inputs.indices[row * capacity + i] = i < inputs.count ? inputs.items[i].index : 0;
    }
}

/* The span from `first` up to where the positions start again at 0. */
static Range position_run(const int32_t *positions, int64_t first, int64_t end)
{
    Range run = {first, 0};
    while (range_end(run) < end && positions[range_end(run)] == run.count)
        run.count++;
    return run;
}

bool batch_next_document(const Batch *batch, int64_t row, Range *document)
{
    int64_t row_end = row * batch->shape.sequence_length + batch->lengths[row];
    *document = position_run(batch->positions, range_end(*document), row_end);
    return document->count > 0;
}

Range batch_next_prompt(const Batch *batch, int64_t row, Range prompt)
{
    return position_run(batch->encoder_inputs.positions, range_end(prompt), (row + 1) * batch->shape.encoder_length);
}

int64_t batch_count_local_trained_tokens(const Batch *batch)
{
    int64_t count = 0;
    for (int64_t i = 0; i < batch->rows.count * batch->shape.sequence_length; i++)
        count += batch->targets[i] != IGNORE_INDEX;
    return count;
}

int64_t batch_count_trained_tokens(const Batch *batch)
{
    bool is_whole = batch->rows.count == batch->shape.batch_size;
    return is_whole ? batch_count_local_trained_tokens(batch) : batch->trained_tokens;
}
