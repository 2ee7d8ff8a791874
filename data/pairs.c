#include "data/pairs.h"

bool pair_measure(const Store *store, Range pair, int64_t *prompt_tokens, Error *error)
{
    Pool pool = {0};
    bool *counted = POOL_NEW(&pool, bool, pair.count);
    bool ok = column_read(store->counted, pair, counted, error);
    for (*prompt_tokens = 0; *prompt_tokens < pair.count && !counted[*prompt_tokens];)
        ++*prompt_tokens;
    pool_free(&pool);
    return ok;
}

bool pairs_fill(const Store *store, const Range *pairs, int64_t count, Batch *batch, int64_t *at, Error *error)
{
    Pool pool = {0};
    int64_t row = *at / batch->shape.length;
    Exhibit *prompts = POOL_NEW(&pool, Exhibit, count);
    bool ok = true;
    for (int64_t i = 0; ok && i < count; i++) {
        int32_t *ids = POOL_NEW(&pool, int32_t, pairs[i].count);
        prompts[i].ids = ids;
        ok = column_read(store->tokens, pairs[i], ids, error) && pair_measure(store, pairs[i], &prompts[i].rows, error);
        const int32_t *completion = ids + prompts[i].rows;
        int64_t targets = min_i64(pairs[i].count - prompts[i].rows, batch->shape.length);
        if (prompts[i].rows > batch->shape.encoder_length) {
            ids[batch->shape.encoder_length - 1] = ids[prompts[i].rows - 1];
            prompts[i].rows = batch->shape.encoder_length;
        }
        for (int32_t position = 0; ok && position < targets; position++, ++*at) {
            ASSERT(*at < (row + 1) * batch->shape.length);
            batch->ids[*at] = position ? completion[position - 1] : batch->shape.encoder.start_token;
            batch->targets[*at] = completion[position];
            batch->positions[*at] = position;
        }
    }
    if (ok)
        batch_fill_exhibits(batch, row, (Exhibits){prompts, (int)count});
    pool_free(&pool);
    return ok;
}
