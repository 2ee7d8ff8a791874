/* Splits cached pairs into the encoder's prompts and the decoder's shifted inputs and targets. */
#include "data/packing/seq2seq.h"

bool seq2seq_prompt_length(const TokenCache *cache, Range pair, int64_t *prompt_tokens, Error *error)
{
    Pool pool = {0};
    bool *loss_mask = POOL_NEW(&pool, bool, pair.count);
    bool ok = column_read(cache->loss_mask, pair, loss_mask, error);
    int64_t length = 0;
    while (length < pair.count && !loss_mask[length])
        length++;
    *prompt_tokens = length;
    pool_free(&pool);
    return ok;
}

bool seq2seq_fill_row(const TokenCache *cache, const Range *pairs, int64_t count, Batch *batch, int64_t *at,
                      Error *error)
{
    Pool pool = {0};
    int64_t row = *at / batch->shape.sequence_length;
    EncoderInput *prompts = POOL_NEW(&pool, EncoderInput, count);
    bool ok = true;
    for (int64_t i = 0; ok && i < count; i++) {
        int32_t *ids = POOL_NEW(&pool, int32_t, pairs[i].count);
        prompts[i].ids = ids;
        ok = column_read(cache->tokens, pairs[i], ids, error) &&
             seq2seq_prompt_length(cache, pairs[i], &prompts[i].rows, error);
        const int32_t *completion = ids + prompts[i].rows;
        int64_t targets = min_i64(pairs[i].count - prompts[i].rows, batch->shape.sequence_length);
        if (prompts[i].rows > batch->shape.encoder_length) {
            /* A truncated prompt keeps its end token. */
            ids[batch->shape.encoder_length - 1] = ids[prompts[i].rows - 1];
            prompts[i].rows = batch->shape.encoder_length;
        }
        for (int32_t position = 0; ok && position < targets; position++, ++*at) {
            ASSERT(*at < (row + 1) * batch->shape.sequence_length);
            batch->input_ids[*at] = position ? completion[position - 1] : batch->shape.encoder.decoder_start_token;
            batch->targets[*at] = completion[position];
            batch->positions[*at] = position;
        }
    }
    if (ok)
        batch_fill_encoder_inputs(batch, row, (EncoderInputs){prompts, (int)count});
    pool_free(&pool);
    return ok;
}
