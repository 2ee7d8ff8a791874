#include "data/speller.h"

/* clean_up_tokenization_spaces takes the spaces out of these, in this order. Each rule reads what the one before wrote.
 */
static const char *const patterns[SPELLER_RULES] = {" .",   " ?",  " !",  " ,",   " ' ",
                                                    " n't", " 'm", " 's", " 've", " 're"};

static void byte_feed(Pool *pool, Speller *speller, int rule, char byte, Text *text);

static void rule_release(Pool *pool, Speller *speller, int rule, Text *text)
{
    const char *pattern = patterns[rule];
    bool matched = !pattern[speller->held[rule]];
    for (int i = 0; i < speller->held[rule]; i++)
        if (!matched || pattern[i] != ' ')
            byte_feed(pool, speller, rule + 1, pattern[i], text);
    speller->held[rule] = 0;
}

/* No match can begin within the bytes that are held, since only the first of them is a space. */
static void byte_feed(Pool *pool, Speller *speller, int rule, char byte, Text *text)
{
    if (rule == SPELLER_RULES) {
        POOL_APPEND(pool, text->bytes, text->size, byte);
        return;
    }
    const char *pattern = patterns[rule];
    if (byte != pattern[speller->held[rule]])
        rule_release(pool, speller, rule, text);
    if (byte != pattern[speller->held[rule]])
        byte_feed(pool, speller, rule + 1, byte, text);
    else if (!pattern[++speller->held[rule]])
        rule_release(pool, speller, rule, text);
}

Text speller_add(Pool *pool, Speller *speller, int32_t id)
{
    Text spelling = tokenizer_spell(speller->tokenizer, id);
    if (!speller->stands_alone || !spelling.size)
        return spelling;
    spelling = speller->opened ? spelling : tokenizer_decode(pool, speller->tokenizer, (Tokens){&id, 1});
    speller->opened = true;
    Text text = {0};
    for (int64_t i = 0; i < spelling.size; i++)
        byte_feed(pool, speller, speller->tokenizer->tidies_spaces ? 0 : SPELLER_RULES, spelling.bytes[i], &text);
    return text;
}

Text speller_finish(Pool *pool, Speller *speller)
{
    Text text = {0};
    for (int rule = 0; rule < SPELLER_RULES; rule++)
        rule_release(pool, speller, rule, &text);
    return text;
}
