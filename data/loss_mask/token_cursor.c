/* Moves a token cursor's anchor to split points and special tokens, so that little text is encoded again. */
#include "data/loss_mask/token_cursor.h"

#include "core/buffer.h"

enum {
    SPLIT_POINT_COST =
        8 * SPLIT_POINT_CONTEXT,      /* finding a split point costs about as much as encoding this many bytes */
    MARGIN = SPLIT_POINT_CONTEXT / 4, /* the end of a text this near might still change ids before a split point */
    MAX_CHANGED = 4,                  /* the ids that the end of a text changes as a rule */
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
static Tokens span_encode(Pool *pool, const TokenCursor *cursor, int64_t byte)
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

/* Moves the anchor to a split point shortly before a byte, if there is one and it saves work. */
static void anchor_advance(Pool *pool, TokenCursor *cursor, int64_t byte)
{
    if (cursor->encoded_bytes < SPLIT_POINT_COST || byte - cursor->anchor.offset < SPLIT_POINT_CONTEXT + 2 * MARGIN)
        return;
    int64_t start = anchor_start(cursor);
    Text near = text_slice(cursor->text, start, min_i64(cursor->text.size, byte - MARGIN + SPLIT_POINT_CONTEXT));
    SplitPoint split;
    if (!split_point_find(cursor->tokenizer, near, byte - 2 * MARGIN - start, &split) ||
        start + split.offset + MARGIN > byte)
        return;
    split.offset += start;
    Tokens before = span_encode(pool, cursor, split.offset);
    if (tokens_common_prefix(before, tokens_ahead(cursor)) == before.count)
        anchor_move(cursor, split, cursor->anchor_token + before.count);
}

static int64_t token_size(const Tokenizer *tokenizer, int32_t id)
{
    int64_t size = tokenizer_token_bytes(tokenizer, id).size;
    return size ? size : tokenizer_id_to_token(tokenizer, id).size;
}

/* Encoding starts afresh at a special token. */
static void anchor_at_special(TokenCursor *cursor, int64_t byte, int64_t token)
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
    anchor_advance(&pool, cursor, byte);
    Tokens before = span_encode(&pool, cursor, byte);
    int64_t common = tokens_common_prefix(before, tokens_ahead(cursor));
    /* Rounding errors decide a unigram model's ties, so after a split point it may have gone another way. */
    if (before.count - common > MAX_CHANGED && cursor->anchor.context_tokens) {
        anchor_move(cursor, (SplitPoint){0}, 0);
        before = span_encode(&pool, cursor, byte);
        common = tokens_common_prefix(before, tokens_ahead(cursor));
    }
    cursor->encoded_bytes += byte - anchor_start(cursor);
    int64_t prefix = cursor->anchor_token + common;
    TokenOffset offset = {.common_prefix = prefix, .ended = prefix, .begun = prefix};
    /* Walk the whole text's tokens over the bytes that follow the common prefix. */
    int64_t bytes_left = 0;
    for (int64_t i = common; i < before.count; i++)
        bytes_left += token_size(cursor->tokenizer, before.ids[i]);
    while (bytes_left > 0 && offset.begun < cursor->tokens.count) {
        bytes_left -= token_size(cursor->tokenizer, cursor->tokens.ids[offset.begun]);
        offset.begun++;
        if (bytes_left >= 0)
            offset.ended++;
    }
    if (common && common == before.count)
        anchor_at_special(cursor, byte, offset.common_prefix - 1);
    pool_free(&pool);
    return offset;
}
