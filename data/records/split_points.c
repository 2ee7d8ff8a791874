/* Tries boundaries between kinds of characters as split points, and tests each by tokenizing around it. */
#include "data/records/split_points.h"

#include <utf8proc.h>

#include "core/buffer.h"

enum { MAX_SHORT_RUN = SPLIT_POINT_CONTEXT / 4 };

typedef enum { KIND_LETTER, KIND_DIGIT, KIND_SPACE, KIND_OTHER } CharacterKind;

static CharacterKind character_kind(int32_t character)
{
    char category = utf8proc_category_string(character)[0];
    if (category == 'L' || category == 'M')
        return KIND_LETTER;
    if (category == 'N')
        return KIND_DIGIT;
    return category == 'Z' || character <= ' ' ? KIND_SPACE : KIND_OTHER;
}

/* Moves `at` forward past UTF-8 continuation bytes. */
static int64_t character_start(Text text, int64_t at)
{
    for (int skipped = 0; skipped < 3 && at < text.size && utf8_is_continuation(text.bytes[at]); skipped++)
        at++;
    return at;
}

/* The end of the characters of one kind that start at `at`. */
static int64_t run_end(Text text, int64_t at)
{
    CharacterKind kind = character_kind(utf8_next(text, &at));
    while (at < text.size) {
        int64_t next = at;
        if (character_kind(utf8_next(text, &next)) != kind)
            break;
        at = next;
    }
    return at;
}

int64_t tokens_common_prefix(Tokens a, Tokens b)
{
    int64_t count = 0;
    while (count < a.count && count < b.count && a.ids[count] == b.ids[count])
        count++;
    return count;
}

/* Whether, in an encoding from `first`, the text after `at` changes none of the ids before it. */
static bool split_keeps_ids(const Tokenizer *tokenizer, Text text, int64_t first, int64_t at, SplitPoint *split)
{
    Pool pool = {0};
    Tokens before = tokenizer_encode_lossy(&pool, tokenizer, text_slice(text, first, at));
    Tokens both = tokenizer_encode_lossy(&pool, tokenizer,
                                         text_slice(text, first, character_start(text, at + SPLIT_POINT_CONTEXT)));
    bool keeps = before.count > 0 && tokens_common_prefix(before, both) == before.count;
    *split = (SplitPoint){at, at - first, before.count};
    pool_free(&pool);
    return keeps;
}

/* Where a text repeats, one token may span several repeats, and which they are depends on where the first began. */
static bool split_point_test(const Tokenizer *tokenizer, Text text, int64_t at, SplitPoint *split)
{
    int64_t first = character_start(text, at - SPLIT_POINT_CONTEXT);
    const char *again = memmem(text.bytes + first + 1, SPLIT_POINT_CONTEXT / 2, text.bytes + first, MAX_SHORT_RUN);
    return (!again || split_keeps_ids(tokenizer, text, again - text.bytes, at, split)) &&
           split_keeps_ids(tokenizer, text, first, at, split);
}

/* Rounding errors decide a unigram model's ties, so its ids stay the same only if it begins where it would have. */
static bool tokenizer_split_find(const Tokenizer *tokenizer, Text text, int64_t first, SplitPoint *split)
{
    Range before;
    if (!tokenizer_find_split_point(tokenizer, text, first, &before) ||
        range_end(before) + SPLIT_POINT_CONTEXT >= text.size)
        return false;
    int64_t context = min_i64(before.first, character_start(text, range_end(before) - SPLIT_POINT_CONTEXT));
    return split_keeps_ids(tokenizer, text, context, range_end(before), split);
}

/* In a long run, as of digits taken three at a time, ids depend on where it began. So a split point lies between short
 * runs. */
bool split_point_find(const Tokenizer *tokenizer, Text text, int64_t first, SplitPoint *split)
{
    text.size = min_i64(text.size, first + SPLIT_POINT_REACH);
    *split = (SplitPoint){character_start(text, first)};
    if (tokenizer_is_bytes(tokenizer) || split->offset >= text.size)
        return split->offset < text.size;
    int64_t at = run_end(text, split->offset);
    if (tokenizer_split_find(tokenizer, text, first, split))
        return true;
    bool short_before = false;
    int64_t next_try = at;
    while (at + SPLIT_POINT_CONTEXT < text.size) {
        int64_t end = run_end(text, at);
        bool short_after = end - at <= MAX_SHORT_RUN;
        if (short_before && short_after && at >= next_try) {
            if (split_point_test(tokenizer, text, at, split))
                return true;
            next_try = at + (at - first) / 8; /* which bounds the work where nothing can be cut */
        }
        short_before = short_after;
        at = end;
    }
    return false;
}
