/* Decodes tokens one by one, and searches the text for stop strings. */
#include "launch/common/text/detokenizer.h"

#include "core/buffer.h"
#include "launch/common/text/text_stream.h"

Text token_display_text(const Tokenizer *tokenizer, int32_t id)
{
    Text bytes = tokenizer_token_bytes(tokenizer, id);
    return bytes.size ? bytes : tokenizer_id_to_token(tokenizer, id);
}

/* As in transformers, one of the model's stop strings may begin in the prompt. Returns how much of it the prompt ends
 * with. Each token is at least a byte, which bounds how far back to look. */
static int32_t stop_string_match_in_prompt(const StopString *stop, const Tokenizer *tokenizer, Tokens prompt)
{
    int32_t matched = 0;
    for (int64_t i = max_i64(0, prompt.count - stop->text.size); i < prompt.count; i++)
        stop_string_search(stop, &matched, token_display_text(tokenizer, prompt.ids[i]));
    return matched;
}

Detokenizer detokenizer_create(Pool *pool, DetokenizerSettings settings, Tokens prompt, Text echo)
{
    const GenerationConfig *config = settings.config;
    Detokenizer detokenizer = {
        .pool = pool,
        .settings = settings,
        .decoder = {settings.tokenizer, settings.starts_new_text},
        .stop_matches = POOL_NEW(pool, int32_t, settings.stop_count),
        .stop_string_matches = POOL_NEW(pool, int32_t, config->stop_string_count),
    };
    text_stream_append(pool, &detokenizer.text, echo);
    for (int64_t i = 0; i < config->stop_string_count; i++)
        detokenizer.stop_string_matches[i] =
            stop_string_match_in_prompt(&config->stop_strings[i], settings.tokenizer, prompt);
    return detokenizer;
}

/* A stop sees a hidden token only if it holds the whole name, or "user" would stop at <|user|>. */
static bool stop_contains(const StopString *stop, Text name)
{
    return name.size && memmem(stop->text.bytes, (size_t)stop->text.size, name.bytes, (size_t)name.size);
}

/* Returns the offset that lies `size` bytes before the text's end, counting the hidden tokens that this stop sees. */
static int64_t offset_before(const Detokenizer *detokenizer, const StopString *stop, int64_t size)
{
    int64_t end = detokenizer->text.size;
    for (int64_t i = detokenizer->hidden_count - 1; i >= 0; i--) {
        HiddenToken token = detokenizer->hidden[i];
        if (end - token.offset >= size)
            break;
        size -= end - token.offset;
        if (stop_contains(stop, token.name))
            size -= token.name.size;
        end = token.offset;
    }
    return end - max_i64(0, size);
}

/* Cuts the text before the earliest stop that is completed by the piece, which has just been added to it or hidden. */
static void stops_apply(Detokenizer *detokenizer, Text piece, bool is_hidden)
{
    int64_t kept = detokenizer->text.size;
    for (int64_t i = 0; i < detokenizer->settings.stop_count; i++) {
        const StopString *stop = &detokenizer->settings.stops[i];
        if (is_hidden && !stop_contains(stop, piece))
            continue;
        int64_t match_end = stop_string_search(stop, &detokenizer->stop_matches[i], piece);
        if (!match_end)
            continue;
        int64_t bytes_after_stop = piece.size - match_end;
        kept = min_i64(kept, offset_before(detokenizer, stop, stop->text.size + bytes_after_stop));
        detokenizer->hit_stop = true;
    }
    detokenizer->text.size = kept;
}

static void text_extend(Detokenizer *detokenizer, Text piece)
{
    text_stream_append(detokenizer->pool, &detokenizer->text, piece);
    stops_apply(detokenizer, piece, false);
}

static void token_hide(Detokenizer *detokenizer, Text name)
{
    HiddenToken token = {detokenizer->text.size, name};
    POOL_APPEND(detokenizer->pool, detokenizer->hidden, detokenizer->hidden_count, token);
    stops_apply(detokenizer, name, true);
}

static bool model_stop_string_matches(Detokenizer *detokenizer, Text display_text)
{
    const GenerationConfig *config = detokenizer->settings.config;
    for (int64_t i = 0; i < config->stop_string_count; i++)
        if (stop_string_search(&config->stop_strings[i], &detokenizer->stop_string_matches[i], display_text))
            return true;
    return false;
}

bool detokenizer_add(Detokenizer *detokenizer, int32_t id)
{
    const DetokenizerSettings *settings = &detokenizer->settings;
    bool is_eos = !settings->ignore_eos && generation_config_is_eos(settings->config, id);
    if (!settings->tokenizer)
        return !is_eos;
    Text display_text = token_display_text(settings->tokenizer, id);
    if (is_eos || !tokenizer_token_bytes(settings->tokenizer, id).size)
        token_hide(detokenizer, display_text);
    else
        text_extend(detokenizer, decode_stream_step(detokenizer->pool, &detokenizer->decoder, id));
    return !is_eos && !detokenizer->hit_stop && !model_stop_string_matches(detokenizer, display_text);
}

void detokenizer_finish(Detokenizer *detokenizer)
{
    if (!detokenizer->hit_stop)
        text_extend(detokenizer, decode_stream_finish(detokenizer->pool, &detokenizer->decoder));
}

/* A match may include hidden tokens, so this can hold back a little more than it must. */
int64_t detokenizer_safe_size(const Detokenizer *detokenizer)
{
    if (detokenizer->hit_stop)
        return detokenizer->text.size;
    int64_t held = 0;
    for (int64_t i = 0; i < detokenizer->settings.stop_count; i++)
        held = max_i64(held, detokenizer->stop_matches[i]);
    return max_i64(0, detokenizer->text.size - held);
}
