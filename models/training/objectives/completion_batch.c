/* Packs sequences into rows, and moves values between arrays by token and the rows that this rank runs. */
#include "models/training/objectives/completion_batch.h"

#include <stdlib.h>
#include <string.h>

#include "parallel/axes/data_parallel.h"

/* The last token is only a target, and so takes no position. */
static int64_t sequence_positions(PromptCompletion sequence)
{
    return sequence.tokens.count - 1;
}

typedef struct {
    int64_t positions, sequence;
} PackingItem;

static int longest_first(const void *left, const void *right)
{
    const PackingItem *a = left, *b = right;
    int64_t order = a->positions != b->positions ? b->positions - a->positions : a->sequence - b->sequence;
    return (order > 0) - (order < 0);
}

/* Each row takes the longest sequences that are left, and then the shortest. Returns the number of rows. */
static int64_t offsets_assign(Pool *pool, CompletionBatch *batch, int64_t row_length)
{
    PackingItem *items = POOL_NEW(pool, PackingItem, batch->count);
    for (int64_t i = 0; i < batch->count; i++)
        items[i] = (PackingItem){sequence_positions(batch->sequences[i]), i};
    qsort(items, (size_t)batch->count, sizeof *items, longest_first);
    ASSERT(items[0].positions <= row_length);

    int64_t row = 0, used = 0;
    for (int64_t longest = 0, shortest = batch->count - 1; longest <= shortest;) {
        if (used + items[shortest].positions > row_length) {
            row++;
            used = 0;
        }
        PackingItem item = used + items[longest].positions <= row_length ? items[longest++] : items[shortest--];
        batch->offsets[item.sequence] = row * row_length + used;
        used += item.positions;
    }
    return row + 1;
}

/* Returns where a sequence starts in this rank's rows, or -1 if they do not hold it. */
static int64_t local_offset(const CompletionBatch *batch, int64_t sequence)
{
    int64_t row_length = batch->batch.shape.sequence_length;
    bool is_local = range_contains(batch->batch.rows, batch->offsets[sequence] / row_length);
    return is_local ? batch->offsets[sequence] - batch->batch.rows.first * row_length : -1;
}

/* Returns the same for the position whose target is the completion's first token. */
static int64_t local_completion_offset(const CompletionBatch *batch, int64_t sequence)
{
    int64_t offset = local_offset(batch, sequence);
    return offset < 0 ? offset : offset + batch->sequences[sequence].prompt_length - 1;
}

static void sequence_place(Batch *rows, int64_t offset, PromptCompletion sequence)
{
    for (int32_t position = 0; position < sequence_positions(sequence); position++) {
        bool predicts_completion = position + 1 >= sequence.prompt_length;
        rows->input_ids[offset + position] = sequence.tokens.ids[position];
        rows->targets[offset + position] = predicts_completion ? sequence.tokens.ids[position + 1] : IGNORE_INDEX;
        rows->positions[offset + position] = position;
    }
    rows->lengths[offset / rows->shape.sequence_length] += (int32_t)sequence_positions(sequence);
}

/* The rest of each row is a document of its own, without targets. */
static void rows_pad(Batch *rows)
{
    int64_t row_length = rows->shape.sequence_length;
    for (int64_t row = 0; row < rows->rows.count; row++) {
        for (int64_t i = rows->lengths[row]; i < row_length; i++) {
            rows->targets[row * row_length + i] = IGNORE_INDEX;
            rows->positions[row * row_length + i] = (int32_t)(i - rows->lengths[row]);
        }
    }
}

void completion_batch_pack(Pool *pool, CompletionBatch *batch)
{
    BatchShape shape = batch->executor->config.shape;
    ASSERT(shape.is_weighted && batch->count >= 1 && batch->count <= shape.batch_size);
    batch->completions = POOL_NEW(pool, Range, batch->count);
    batch->offsets = POOL_NEW(pool, int64_t, batch->count);
    shape.batch_size = offsets_assign(pool, batch, shape.sequence_length);
    batch->batch = batch_create_rows(pool, shape, dp_local_sequences(&batch->state->placement->mesh, shape.batch_size));

    batch->tokens = 0;
    batch->completion_tokens = 0;
    for (int64_t i = 0; i < batch->count; i++) {
        PromptCompletion sequence = batch->sequences[i];
        ASSERT(sequence.prompt_length >= 1 && completion_length(sequence) >= 0);
        batch->completions[i] = (Range){batch->completion_tokens, completion_length(sequence)};
        batch->completion_tokens += completion_length(sequence);
        batch->tokens += sequence.tokens.count;
        if (local_offset(batch, i) >= 0)
            sequence_place(&batch->batch, local_offset(batch, i), sequence);
    }
    rows_pad(&batch->batch);
    batch->batch.trained_tokens = batch->completion_tokens;
}

static void bytes_or(void *left, const void *right, int64_t bytes)
{
    for (int64_t i = 0; i < bytes; i++)
        ((unsigned char *)left)[i] |= ((const unsigned char *)right)[i];
}

/* Each value of the last pass lies on one rank, and the others leave it 0. So a bitwise OR is an all-gather. */
static void logprobs_all_gather(const CompletionBatch *batch, float *logprobs)
{
    Pool pool = {0};
    int64_t bytes = batch->completion_tokens * (int64_t)sizeof *logprobs;
    const float *local = executor_download_logprobs(&pool, batch->executor, &batch->batch);
    memset(logprobs, 0, (size_t)bytes);
    for (int64_t i = 0; local && i < batch->count; i++) {
        Range completion = batch->completions[i];
        int64_t offset = local_completion_offset(batch, i);
        if (offset >= 0)
            memcpy(logprobs + completion.first, local + offset, (size_t)completion.count * sizeof *logprobs);
    }
    world_all_reduce(batch->state->world, logprobs, bytes, bytes_or);
    pool_free(&pool);
}

float *completion_batch_score(Pool *pool, const CompletionBatch *batch, Weights *weights)
{
    Pass *pass = &batch->executor->pass;
    Weights *own_weights = pass->weights;
    pass->weights = weights;
    pass->logit_scale = logit_scale_of(batch->temperature);
    executor_forward_only(batch->executor, &batch->batch, 0.0f);
    pass->weights = own_weights;

    float *logprobs = POOL_NEW(pool, float, batch->completion_tokens);
    logprobs_all_gather(batch, logprobs);
    return logprobs;
}

StepResult completion_batch_train(const CompletionBatch *batch, CompletionUpdate update)
{
    /* The head differentiates minus the log-probability by the scaled logits, so both factors go into the weight. */
    for (int64_t i = 0; i < batch->count; i++) {
        Range completion = batch->completions[i];
        int64_t offset = local_completion_offset(batch, i);
        for (int64_t t = 0; offset >= 0 && t < completion.count; t++)
            batch->batch.loss_weights[offset + t] =
                (float)(-update.d_logprobs[completion.first + t] / batch->temperature);
    }
    batch->executor->pass.logit_scale = logit_scale_of(batch->temperature);
    StepResult result = train_step(batch->state, batch->executor, &batch->batch, update.optimizer, update.lr);
    if (update.logprobs)
        logprobs_all_gather(batch, update.logprobs);
    return result;
}

double completion_batch_sum(const CompletionBatch *batch, const float *by_token, int64_t sequence)
{
    Range completion = batch->completions[sequence];
    double sum = 0.0;
    for (int64_t t = completion.first; t < range_end(completion); t++)
        sum += by_token[t];
    return sum;
}
