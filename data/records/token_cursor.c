#include "data/records/token_cursor.h"

#include "data/tokenizers/buffer.h"

enum {
    FAR = 2 * SEAM_CONTEXT,    /* from the anchor, so that a seam is worth its search */
    MARGIN = SEAM_CONTEXT / 4, /* after a seam, within which the end of a text might still change ids before it */
};

static int64_t anchor_start(const TokenCursor *cursor)
{
    return cursor->anchor.at - cursor->anchor.context_bytes;
}

/* The ids from the anchor up to a byte. */
static Tokens stretch_encode(Pool *pool, const TokenCursor *cursor, int64_t byte)
{
    Tokens tokens = tokenizer_encode(pool, cursor->tokenizer, text_slice(cursor->text, anchor_start(cursor), byte));
    int64_t context = min_i64(tokens.count, cursor->anchor.context_tokens);
    return (Tokens){tokens.ids + context, tokens.count - context};
}

static Tokens tokens_ahead(const TokenCursor *cursor)
{
    return (Tokens){cursor->tokens.ids + cursor->anchor_token, cursor->tokens.count - cursor->anchor_token};
}

static void seam_approach(Pool *pool, TokenCursor *cursor, int64_t byte)
{
    int64_t start = anchor_start(cursor);
    if (byte - cursor->anchor.at >= FAR && byte >= cursor->searched + MARGIN && cursor->ahead.at <= cursor->anchor.at) {
        Seam seam;
        bool found = seam_find(cursor->tokenizer, text_slice(cursor->text, start, cursor->text.size),
                               byte - 2 * MARGIN - start, &seam);
        seam.at += start;
        cursor->ahead = found ? seam : (Seam){0};
        cursor->searched = found ? seam.at : byte + SEAM_REACH;
    }
    if (cursor->ahead.at <= cursor->anchor.at || cursor->ahead.at + MARGIN > byte)
        return;
    Tokens before = stretch_encode(pool, cursor, cursor->ahead.at);
    if (tokens_common_start(before, tokens_ahead(cursor)) == before.count) {
        cursor->anchor = cursor->ahead;
        cursor->anchor_token += before.count;
    }
    cursor->ahead = (Seam){0};
}

static int64_t token_size(const Tokenizer *tokenizer, int32_t id)
{
    int64_t size = tokenizer_spell(tokenizer, id).size;
    return size ? size : tokenizer_name(tokenizer, id).size;
}

/* Encoding starts afresh at a special token. */
static void special_anchor(TokenCursor *cursor, int64_t byte, int64_t token)
{
    Text name = tokenizer_name(cursor->tokenizer, cursor->tokens.ids[token]);
    if (name.size && name.size <= byte && text_equal(name, text_slice(cursor->text, byte - name.size, byte)) &&
        tokenizer_find_special(cursor->tokenizer, name).count == name.size) {
        cursor->anchor = (Seam){byte - name.size};
        cursor->anchor_token = token;
    }
}

TokenPlace token_cursor_seek(TokenCursor *cursor, int64_t byte)
{
    if (byte < cursor->anchor.at)
        *cursor = (TokenCursor){cursor->tokenizer, cursor->text, cursor->tokens};
    Pool pool = {0};
    seam_approach(&pool, cursor, byte);
    Tokens before = stretch_encode(&pool, cursor, byte);
    int64_t common = tokens_common_start(before, tokens_ahead(cursor));
    TokenPlace place = {cursor->anchor_token + common, cursor->anchor_token + common};
    int64_t left = 0;
    for (int64_t i = common; i < before.count; i++)
        left += token_size(cursor->tokenizer, before.ids[i]);
    for (place.begun = place.agreed; left > 0 && place.begun < cursor->tokens.count; place.ended += left >= 0)
        left -= token_size(cursor->tokenizer, cursor->tokens.ids[place.begun++]);
    if (common && common == before.count)
        special_anchor(cursor, byte, place.agreed - 1);
    pool_free(&pool);
    return place;
}
