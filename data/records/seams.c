#include "data/records/seams.h"

#include <utf8proc.h>

#include "data/tokenizers/buffer.h"

enum { MOST_TRIES = 32, LONGEST_RUN = SEAM_CONTEXT / 4 };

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
    CharacterKind kind = character_kind(character_next(text, &at));
    for (int64_t next = at; at < text.size && character_kind(character_next(text, &next)) == kind;)
        at = next;
    return at;
}

int64_t tokens_common_start(Tokens a, Tokens b)
{
    int64_t count = 0;
    while (count < a.count && count < b.count && a.ids[count] == b.ids[count])
        count++;
    return count;
}

/* A place is a seam if the text after it changes none of the ids before it. */
static bool seam_test(const Tokenizer *tokenizer, Text text, int64_t at, Seam *seam)
{
    Pool pool = {0};
    int64_t first = character_start(text, at - SEAM_CONTEXT);
    Tokens before = tokenizer_encode(&pool, tokenizer, text_slice(text, first, at));
    Tokens both = tokenizer_encode(&pool, tokenizer, text_slice(text, first, character_start(text, at + SEAM_CONTEXT)));
    bool holds = before.count > 0 && tokens_common_start(before, both) == before.count;
    *seam = (Seam){at, at - first, before.count};
    pool_free(&pool);
    return holds;
}

/* In a long run, as of digits taken three at a time, ids depend on where it began. So a seam lies between short ones.
 */
bool seam_find(const Tokenizer *tokenizer, Text text, int64_t first, Seam *seam)
{
    text.size = min_i64(text.size, first + SEAM_REACH);
    *seam = (Seam){character_start(text, first)};
    if (tokenizer_is_bytes(tokenizer) || seam->at >= text.size)
        return seam->at < text.size;
    int64_t at = run_end(text, seam->at);
    bool short_before = false;
    for (int tries = 0; tries < MOST_TRIES && at + SEAM_CONTEXT < text.size;) {
        int64_t end = run_end(text, at);
        bool short_after = end - at <= LONGEST_RUN;
        tries += short_before && short_after;
        if (short_before && short_after && seam_test(tokenizer, text, at, seam))
            return true;
        short_before = short_after;
        at = end;
    }
    return false;
}
