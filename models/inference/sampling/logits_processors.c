/* Bad words, n-gram blocking, minimum lengths, and forced and suppressed tokens, as operations on a bitmask. */
#include "models/inference/sampling/logits_processors.h"

#include <string.h>

#include "kernels/ops.h"

bool history_ends_with_prefix_of(Tokens history, Tokens sequence)
{
    int64_t prefix_length = sequence.count - 1;
    return prefix_length <= history.count && memcmp(history.ids + history.count - prefix_length, sequence.ids,
                                                    (size_t)prefix_length * sizeof *sequence.ids) == 0;
}

bool logits_processors_can_ban(const LogitsProcessors *processors)
{
    return processors->bad_word_count || processors->no_repeat_ngram_size || processors->min_length ||
           processors->min_new_tokens || processors->forced_bos.count || processors->forced_eos.count ||
           processors->suppress_tokens.count || processors->begin_suppress_tokens.count;
}

static uint32_t token_bit(int32_t id)
{
    return 1u << id % MASK_WORD_BITS;
}

static void mask_ban(uint32_t *mask, Tokens tokens)
{
    for (int64_t i = 0; i < tokens.count; i++)
        mask[tokens.ids[i] / MASK_WORD_BITS] &= ~token_bit(tokens.ids[i]);
}

/* Bans the last token of `sequence` if it would complete that. */
static void mask_ban_completion(uint32_t *mask, Tokens history, Tokens sequence)
{
    if (history_ends_with_prefix_of(history, sequence))
        mask_ban(mask, (Tokens){sequence.ids + sequence.count - 1, 1});
}

static void mask_keep_only(uint32_t *mask, int64_t words, Tokens tokens)
{
    for (int64_t word = 0; word < words; word++) {
        uint32_t kept = 0;
        for (int64_t i = 0; i < tokens.count; i++)
            if (tokens.ids[i] / MASK_WORD_BITS == word)
                kept |= token_bit(tokens.ids[i]);
        mask[word] &= kept;
    }
}

/* These are the bans that a forced token overrides. */
static void mask_ban_by_history(const LogitsProcessors *processors, LogitsContext context, uint32_t *mask)
{
    Tokens history = context.history;
    int64_t ngram_size = processors->no_repeat_ngram_size;
    for (int64_t first = 0; ngram_size && first + ngram_size <= history.count; first++)
        mask_ban_completion(mask, history, (Tokens){history.ids + first, ngram_size});
    for (int64_t i = 0; i < processors->bad_word_count; i++)
        mask_ban_completion(mask, history, processors->bad_words[i]);
    if (history.count < max_i64(processors->min_length, context.prompt_length + processors->min_new_tokens))
        mask_ban(mask, processors->eos_tokens);
}

void logits_processors_mask(const LogitsProcessors *processors, LogitsContext context, uint32_t *mask, int64_t words)
{
    bool forces_bos = processors->forced_bos.count > 0;
    if (context.is_last_token && processors->forced_eos.count)
        mask_keep_only(mask, words, processors->forced_eos);
    else if (context.history.count == 1 && forces_bos)
        mask_keep_only(mask, words, processors->forced_bos);
    else
        mask_ban_by_history(processors, context, mask);
    mask_ban(mask, processors->suppress_tokens);
    /* The output begins after a forced BOS token. */
    int64_t output_start = context.prompt_length == 1 && forces_bos ? 2 : context.prompt_length;
    if (context.history.count == output_start)
        mask_ban(mask, processors->begin_suppress_tokens);
}
