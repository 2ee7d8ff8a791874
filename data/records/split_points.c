#include "data/records/split_points.h"

#include <utf8proc.h>

#include "core/buffer.h"

enum { LONGEST_RUN = SPLIT_POINT_CONTEXT / 4 };

typedef enum { KIND_LETTER, KIND_DIGIT, KIND_SPACE, KIND_OTHER } CharacterKind;

static CharacterKind character_kind(int32_t character)
{
    char category = utf8proc_category_string(character)[0];
    return category == 'L' || category == 'M'    ? KIND_LETTER
           : category == 'N'                     ? KIND_DIGIT
           : category == 'Z' || character <= ' ' ? KIND_SPACE
                                                 : KIND_OTHER;
}

static int64_t character_start(Text text, int64_t at)
{
    for (int skipped = 0; skipped < 3 && at < text.size && (text.bytes[at] & 0xc0) == 0x80; skipped++)
        at++;
    return at;
}

/* The end of the characters of one kind that start at `at`. */
static int64_t run_end(Text text, int64_t at)
{
    CharacterKind kind = character_kind(utf8_next(text, &at));
    for (int64_t next = at; at < text.size && character_kind(utf8_next(text, &next)) == kind;)
        at = next;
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
static bool seam_holds(const Tokenizer *tokenizer, Text text, int64_t first, int64_t at, SplitPoint *seam)
{
    Pool pool = {0};
    Tokens before = tokenizer_encode_lossy(&pool, tokenizer, text_slice(text, first, at));
    Tokens both = tokenizer_encode_lossy(&pool, tokenizer,
                                         text_slice(text, first, character_start(text, at + SPLIT_POINT_CONTEXT)));
    bool holds = before.count > 0 && tokens_common_prefix(before, both) == before.count;
    *seam = (SplitPoint){at, at - first, before.count};
    pool_free(&pool);
    return holds;
}

/* Where a text repeats, one token may span several repeats, and which they are depends on where the first began. */
static bool seam_test(const Tokenizer *tokenizer, Text text, int64_t at, SplitPoint *seam)
{
    int64_t first = character_start(text, at - SPLIT_POINT_CONTEXT);
    const char *again = memmem(text.bytes + first + 1, SPLIT_POINT_CONTEXT / 2, text.bytes + first, LONGEST_RUN);
    return (!again || seam_holds(tokenizer, text, again - text.bytes, at, seam)) &&
           seam_holds(tokenizer, text, first, at, seam);
}

/* Rounding errors decide a unigram model's ties, so its ids stay the same only if it begins where it would have. */
static bool restart_find(const Tokenizer *tokenizer, Text text, int64_t first, SplitPoint *seam)
{
    Range before;
    if (!tokenizer_find_split_point(tokenizer, text, first, &before) ||
        range_end(before) + SPLIT_POINT_CONTEXT >= text.size)
        return false;
    int64_t context = min_i64(before.first, character_start(text, range_end(before) - SPLIT_POINT_CONTEXT));
    return seam_holds(tokenizer, text, context, range_end(before), seam);
}

/* In a long run, as of digits taken three at a time, ids depend on where it began. So a seam lies between short ones.
 */
bool split_point_find(const Tokenizer *tokenizer, Text text, int64_t first, SplitPoint *seam)
{
    text.size = min_i64(text.size, first + SPLIT_POINT_REACH);
    *seam = (SplitPoint){character_start(text, first)};
    if (tokenizer_is_bytes(tokenizer) || seam->offset >= text.size)
        return seam->offset < text.size;
    int64_t at = run_end(text, seam->offset);
    if (restart_find(tokenizer, text, first, seam))
        return true;
    bool short_before = false;
    for (int64_t next_try = at; at + SPLIT_POINT_CONTEXT < text.size;) {
        int64_t end = run_end(text, at);
        bool short_after = end - at <= LONGEST_RUN;
        if (short_before && short_after && at >= next_try) {
            if (seam_test(tokenizer, text, at, seam))
                return true;
            next_try = at + (at - first) / 8; /* which bounds the work where nothing can be cut */
        }
        short_before = short_after;
        at = end;
    }
    return false;
}
