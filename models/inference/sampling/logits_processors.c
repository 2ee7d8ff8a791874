#include "models/inference/sampling/logits_processors.h"

#include <string.h>

#include "kernels/ops.h"

bool history_ends_with_prefix_of(Tokens history, Tokens sequence)
{
    int64_t lead = sequence.count - 1;
    return lead <= history.count &&
           memcmp(history.ids + history.count - lead, sequence.ids, (size_t)lead * sizeof *sequence.ids) == 0;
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
            kept |= tokens.ids[i] / MASK_WORD_BITS == word ? token_bit(tokens.ids[i]) : 0;
        mask[word] &= kept;
    }
}

/* Those that a forced token overrides. */
static void mask_ban_by_history(const LogitsProcessors *processors, LogitsContext draw, uint32_t *mask)
{
    Tokens history = draw.history;
    int64_t size = processors->no_repeat_ngram_size;
    for (int64_t first = 0; size && first + size <= history.count; first++)
        mask_ban_completion(mask, history, (Tokens){history.ids + first, size});
    for (int64_t i = 0; i < processors->bad_word_count; i++)
        mask_ban_completion(mask, history, processors->bad_words[i]);
    if (history.count < max_i64(processors->min_length, draw.prompt_length + processors->min_new_tokens))
        mask_ban(mask, processors->eos_tokens);
}

void logits_processors_mask(const LogitsProcessors *processors, LogitsContext draw, uint32_t *mask, int64_t words)
{
    bool forces_bos = processors->forced_bos.count > 0;
    if (draw.is_last_token && processors->forced_eos.count)
        mask_keep_only(mask, words, processors->forced_eos);
    else if (draw.history.count == 1 && forces_bos)
        mask_keep_only(mask, words, processors->forced_bos);
    else
        mask_ban_by_history(processors, draw, mask);
    mask_ban(mask, processors->suppress_tokens);
    /* A reply begins after a token that was forced on it. */
    if (draw.history.count == draw.prompt_length + (draw.prompt_length == 1 && forces_bos))
        mask_ban(mask, processors->begin_suppress_tokens);
}
