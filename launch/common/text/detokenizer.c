#include "launch/common/text/detokenizer.h"

#include "core/buffer.h"
#include "launch/common/text/text_stream.h"

Text token_display_text(const Tokenizer *tokenizer, int32_t id)
{
    Text spelling = tokenizer_token_bytes(tokenizer, id);
    return spelling.size ? spelling : tokenizer_id_to_token(tokenizer, id);
}

/* As in transformers, one may begin in the prompt, whose tokens are at least a byte each. */
static int32_t stop_string_prime(const StopString *stop, const Tokenizer *tokenizer, Tokens prompt)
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
        detokenizer.stop_string_matches[i] = stop_string_prime(&config->stop_strings[i], settings.tokenizer, prompt);
    return detokenizer;
}

/* A stop sees a hidden token only if it holds the whole name, or "user" would stop at <|user|>. */
static bool stop_names(const StopString *stop, Text name)
{
    return name.size && memmem(stop->text.bytes, (size_t)stop->text.size, name.bytes, (size_t)name.size);
}

/* The offset in the text that lies `size` bytes before its end, as this stop sees it. */
static int64_t offset_before(const Detokenizer *detokenizer, const StopString *stop, int64_t size)
{
    int64_t end = detokenizer->text.size;
    for (int64_t i = detokenizer->hidden_count; i-- && end - detokenizer->hidden[i].offset < size;) {
        HiddenToken token = detokenizer->hidden[i];
        size -= end - token.offset + (stop_names(stop, token.name) ? token.name.size : 0);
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
        if (is_hidden && !stop_names(stop, piece))
            continue;
        int64_t completing = stop_string_search(stop, &detokenizer->stop_matches[i], piece);
        if (!completing)
            continue;
        kept = min_i64(kept, offset_before(detokenizer, stop, stop->text.size + piece.size - completing));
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

static bool stop_strings_complete(Detokenizer *detokenizer, Text shown)
{
    const GenerationConfig *config = detokenizer->settings.config;
    for (int64_t i = 0; i < config->stop_string_count; i++)
        if (stop_string_search(&config->stop_strings[i], &detokenizer->stop_string_matches[i], shown))
            return true;
    return false;
}

bool detokenizer_add(Detokenizer *detokenizer, int32_t id)
{
    const DetokenizerSettings *settings = &detokenizer->settings;
    bool ends = !settings->ignore_eos && generation_config_is_eos(settings->config, id);
    if (!settings->tokenizer)
        return !ends;
    Text shown = token_display_text(settings->tokenizer, id);
    if (ends || !tokenizer_token_bytes(settings->tokenizer, id).size)
        token_hide(detokenizer, shown);
    else
        text_extend(detokenizer, decode_stream_step(detokenizer->pool, &detokenizer->decoder, id));
    return !ends && !detokenizer->hit_stop && !stop_strings_complete(detokenizer, shown);
}

void detokenizer_finish(Detokenizer *detokenizer)
{
    if (!detokenizer->hit_stop)
        text_extend(detokenizer, decode_stream_finish(detokenizer->pool, &detokenizer->decoder));
}

/* A match may include hidden tokens, so this can hold back a little more than it must. */
int64_t detokenizer_safe_size(const Detokenizer *detokenizer)
{
    int64_t held = 0;
    for (int64_t i = 0; !detokenizer->hit_stop && i < detokenizer->settings.stop_count; i++)
        held = max_i64(held, detokenizer->stop_matches[i]);
    return max_i64(0, detokenizer->text.size - held);
}
