/* Reads pairs and prompts from a token cache, and hashes them. */
#include "data/record_batch.h"

#include "data/packing/record_layout.h"

RecordBatch record_batch_create(Pool *pool, ObjectiveKind objective, int64_t count)
{
    ASSERT(objective != OBJECTIVE_SFT);
    return (RecordBatch){
        .count = count,
        .pairs = objective == OBJECTIVE_DPO ? POOL_NEW(pool, PreferencePair, count) : NULL,
        .prompts = objective == OBJECTIVE_GRPO ? POOL_NEW(pool, PromptRecord, count) : NULL,
        .sources = POOL_NEW(pool, int, count),
    };
}

/* Truncates to the sequence length. */
static bool tokens_read(Pool *pool, const PackedRows *packed, Range range, Tokens *tokens, Error *error)
{
    range.count = min_i64(range.count, packed->shape.sequence_length);
    *tokens = (Tokens){POOL_NEW(pool, int32_t, range.count), range.count};
    return column_read(packed->token_cache->tokens, range, tokens->ids, error);
}

static bool json_text_read(Pool *pool, const TokenCache *cache, Range range, Text *json, Error *error)
{
    Pool scratch = {0};
    int32_t *bytes = POOL_NEW(&scratch, int32_t, range.count);
    bool ok = column_read(cache->tokens, range, bytes, error);
    *json = (Text){POOL_NEW(pool, char, range.count + 1), range.count};
    for (int64_t i = 0; i < range.count; i++)
        json->bytes[i] = (char)bytes[i];
    pool_free(&scratch);
    return ok;
}

bool record_batch_fill(Pool *pool, const PackedRows *packed, int64_t index, RecordBatch *batch, int64_t slot,
                       Error *error)
{
    Range record;
    RecordLayout layout;
    /* Each row has one record, which takes two values. */
    if (!column_read(packed->records, (Range){2 * index, 2}, &record, error) ||
        !record_layout_read(packed->token_cache, record, &layout, error))
        return false;
    if (batch->prompts) {
        PromptRecord *prompt = &batch->prompts[slot];
        return tokens_read(pool, packed, layout.first, &prompt->tokens, error) &&
               json_text_read(pool, packed->token_cache, layout.json, &prompt->record, error);
    }
    PreferencePair *pair = &batch->pairs[slot];
    pair->chosen.prompt_length = layout.prompt_length;
    pair->rejected.prompt_length = layout.prompt_length;
    return tokens_read(pool, packed, layout.first, &pair->chosen.tokens, error) &&
           tokens_read(pool, packed, layout.second, &pair->rejected.tokens, error);
}

static void tokens_hash(Sha256 *hash, Tokens tokens)
{
    sha256_update(hash, &tokens.count, sizeof tokens.count);
    sha256_update(hash, tokens.ids, tokens.count * (int64_t)sizeof *tokens.ids);
}

Digest record_batch_digest(const RecordBatch *batch)
{
    Sha256 hash = sha256_init();
    for (int64_t i = 0; batch->pairs && i < batch->count; i++) {
        sha256_update(&hash, &batch->pairs[i].chosen.prompt_length, sizeof(int64_t));
        tokens_hash(&hash, batch->pairs[i].chosen.tokens);
        tokens_hash(&hash, batch->pairs[i].rejected.tokens);
    }
    for (int64_t i = 0; batch->prompts && i < batch->count; i++) {
        tokens_hash(&hash, batch->prompts[i].tokens);
        sha256_update(&hash, &batch->prompts[i].record.size, sizeof(int64_t));
        sha256_update(&hash, batch->prompts[i].record.bytes, batch->prompts[i].record.size);
    }
    return sha256_final(&hash);
}
