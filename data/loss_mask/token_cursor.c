#include "data/loss_mask/token_cursor.h"

#include "core/buffer.h"

enum {
    WORTH_A_SEAM =
        8 * SPLIT_POINT_CONTEXT, /* bytes encoded from one anchor, which is about what finding a seam costs */
    MARGIN =
        SPLIT_POINT_CONTEXT / 4, /* after a seam, within which the end of a text might still change ids before it */
    MAX_CHANGED = 4,             /* ids that the end of a text changes as a rule */
};

static int64_t anchor_start(const TokenCursor *cursor)
{
    return cursor->anchor.offset - cursor->anchor.context_bytes;
}

static void anchor_move(TokenCursor *cursor, SplitPoint anchor, int64_t token)
{
    cursor->anchor = anchor;
    cursor->anchor_token = token;
    cursor->encoded_bytes = 0;
}

/* The ids from the anchor up to a byte. */
static Tokens stretch_encode(Pool *pool, const TokenCursor *cursor, int64_t byte)
{
    Tokens tokens =
        tokenizer_encode_lossy(pool, cursor->tokenizer, text_slice(cursor->text, anchor_start(cursor), byte));
    int64_t context = min_i64(tokens.count, cursor->anchor.context_tokens);
    return (Tokens){tokens.ids + context, tokens.count - context};
}

static Tokens tokens_ahead(const TokenCursor *cursor)
{
    return (Tokens){cursor->tokens.ids + cursor->anchor_token, cursor->tokens.count - cursor->anchor_token};
}

/* Moves the anchor to a seam shortly before a byte, if there is one. */
static void seam_approach(Pool *pool, TokenCursor *cursor, int64_t byte)
{
    if (cursor->encoded_bytes < WORTH_A_SEAM || byte - cursor->anchor.offset < SPLIT_POINT_CONTEXT + 2 * MARGIN)
        return;
    int64_t start = anchor_start(cursor);
    Text near = text_slice(cursor->text, start, min_i64(cursor->text.size, byte - MARGIN + SPLIT_POINT_CONTEXT));
    SplitPoint seam;
    if (!split_point_find(cursor->tokenizer, near, byte - 2 * MARGIN - start, &seam) ||
        start + seam.offset + MARGIN > byte)
        return;
    seam.offset += start;
    Tokens before = stretch_encode(pool, cursor, seam.offset);
    if (tokens_common_prefix(before, tokens_ahead(cursor)) == before.count)
        anchor_move(cursor, seam, cursor->anchor_token + before.count);
}

static int64_t token_size(const Tokenizer *tokenizer, int32_t id)
{
    int64_t size = tokenizer_token_bytes(tokenizer, id).size;
    return size ? size : tokenizer_id_to_token(tokenizer, id).size;
}

/* Encoding starts afresh at a special token. */
static void special_anchor(TokenCursor *cursor, int64_t byte, int64_t token)
{
    Text name = tokenizer_id_to_token(cursor->tokenizer, cursor->tokens.ids[token]);
    if (name.size && name.size <= byte && text_equal(name, text_slice(cursor->text, byte - name.size, byte)) &&
        tokenizer_find_special(cursor->tokenizer, name).count == name.size)
        anchor_move(cursor, (SplitPoint){byte - name.size}, token);
}

TokenOffset token_cursor_seek(TokenCursor *cursor, int64_t byte)
{
    if (byte < cursor->anchor.offset)
        anchor_move(cursor, (SplitPoint){0}, 0);
    Pool pool = {0};
    seam_approach(&pool, cursor, byte);
    Tokens before = stretch_encode(&pool, cursor, byte);
    int64_t common = tokens_common_prefix(before, tokens_ahead(cursor));
    /* Rounding errors decide a unigram model's ties, so after a seam it may have gone another way. */
    if (before.count - common > MAX_CHANGED && cursor->anchor.context_tokens) {
        anchor_move(cursor, (SplitPoint){0}, 0);
        before = stretch_encode(&pool, cursor, byte);
        common = tokens_common_prefix(before, tokens_ahead(cursor));
    }
    cursor->encoded_bytes += byte - anchor_start(cursor);
    TokenOffset place = {cursor->anchor_token + common, cursor->anchor_token + common};
    int64_t left = 0;
    for (int64_t i = common; i < before.count; i++)
        left += token_size(cursor->tokenizer, before.ids[i]);
    for (place.begun = place.common_prefix; left > 0 && place.begun < cursor->tokens.count; place.ended += left >= 0)
        left -= token_size(cursor->tokenizer, cursor->tokens.ids[place.begun++]);
    if (common && common == before.count)
        special_anchor(cursor, byte, place.common_prefix - 1);
    pool_free(&pool);
    return place;
}
