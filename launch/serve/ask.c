#include "launch/serve/ask.h"

#include <math.h>
#include <sys/random.h>

#include "core/number.h"
#include "launch/serve/server.h"

enum {
    MOST_CHOICES = 128,
    MOST_STOPS = 64,
    MOST_STOP_BYTES = 1024,
    MOST_BIAS = 100,
    MOST_LOGPROBS = 1 << 22, /* that one answer could come to */
    USUAL_TEXT_TOKENS = 16,  /* OpenAI's default for completions */
};

#define AT(member) offsetof(Ask, member)

static const Field common_fields[] = {
    {"temperature", FIELD_REAL, AT(sampling.temperature), .most = 1e6},
    {"top_p", FIELD_REAL, AT(sampling.top_p), .most = 1},
    {"top_k", FIELD_INTEGER, AT(sampling.top_k), .least = -1, .most = 0x1p63},
    {"min_p", FIELD_REAL, AT(sampling.min_p), .most = 1},
    {"repetition_penalty", FIELD_REAL, AT(sampling.repetition_penalty), .least = 1e-6, .most = 1e6},
    {"max_tokens", FIELD_INTEGER, AT(max_tokens), .most = 0x1p62},
    {"max_completion_tokens", FIELD_INTEGER, AT(max_tokens), .most = 0x1p62},
    {"n", FIELD_INTEGER, AT(n), .least = 1, .most = MOST_CHOICES},
    {"seed", FIELD_INTEGER, AT(sampling.seed), .least = -0x1p63, .most = 0x1p63},
    {"presence_penalty", FIELD_REAL, AT(sampling.presence_penalty), .least = -2, .most = 2},
    {"frequency_penalty", FIELD_REAL, AT(sampling.frequency_penalty), .least = -2, .most = 2},
    {"ignore_eos", FIELD_BOOLEAN, AT(ignore_eos)},
    {"stream", FIELD_BOOLEAN, AT(stream)},
    {"return_token_ids", FIELD_BOOLEAN, AT(return_token_ids)},
    {"stream_options", FIELD_NODE},
    {"stop", FIELD_NODE},
    {"logit_bias", FIELD_NODE},
    {0},
};

static const Field text_fields[] = {
    {"logprobs", FIELD_INTEGER, AT(top_logprobs), .most = MOST_TOP_LOGPROBS},
    {"echo", FIELD_BOOLEAN, AT(echo)},
    {0},
};

static const Field chat_fields[] = {
    {"logprobs", FIELD_BOOLEAN, AT(logprobs)},
    {"top_logprobs", FIELD_INTEGER, AT(top_logprobs), .most = MOST_TOP_LOGPROBS},
    {0},
};

/* OpenAI pads events against eavesdroppers unless told not to. We never do. */
static const Field stream_fields[] = {
    {"include_usage", FIELD_BOOLEAN, AT(include_usage)},
    {"continuous_usage_stats", FIELD_BOOLEAN, AT(continuous_usage)},
    {"include_obfuscation", FIELD_NODE},
    {0},
};

static bool stream_options_read(Call *call, const json_t *body, Ask *ask, Error *error)
{
    const json_t *obfuscation = member_get(member_get(body, "stream_options"), "include_obfuscation");
    return body_fill_section(call, body, "stream_options", stream_fields, ask, error) &&
           (!obfuscation || json_is_false(obfuscation) ||
            body_refuse_unsupported(call, "stream_options.include_obfuscation", error));
}

/* An empty one would stop every reply before it began, so it counts as none. */
static bool stops_read(Call *call, const json_t *value, Ask *ask, Error *error)
{
    size_t count = json_is_array(value) ? json_array_size(value) : value != NULL;
    for (size_t i = 0; i < count; i++) {
        const json_t *stop = json_is_array(value) ? json_array_get(value, i) : value;
        if (count > MOST_STOPS || !json_is_string(stop) || json_string_length(stop) > MOST_STOP_BYTES)
            return FAIL_FIELD(call, json_is_string(stop) ? "invalid_value" : "invalid_type", "stop", error,
                              "stop must be a string or a list of at most %d, each of at most %d bytes", MOST_STOPS,
                              MOST_STOP_BYTES);
        if (json_string_length(stop))
            POOL_APPEND(&call->pool, ask->stops, ask->stop_count,
                        stop_compile(&call->pool, text_copy(&call->pool, string_text(stop))));
    }
    return true;
}

static bool biases_read(Call *call, json_t *map, Sampling *sampling, Error *error)
{
    int64_t vocabulary = call->server->inference.model.vocabulary;
    LogitBias *biases = POOL_NEW(&call->pool, LogitBias, (int64_t)json_object_size(map));
    const char *key = NULL;
    const json_t *value = NULL;
    bool ok = !map || (json_is_object(map) && (int64_t)json_object_size(map) <= vocabulary);
    json_object_foreach (map, key, value) {
        int64_t id = 0;
        ok = ok && !key[strspn(key, "0123456789")] && number_parse_integer(key, &id) &&
             range_contains((Range){0, vocabulary}, id) && (json_is_number(value) || json_is_null(value)) &&
             fabs(json_number_value(value)) <= MOST_BIAS;
        biases[sampling->bias_count++] = (LogitBias){(int32_t)id, ok ? (float)json_number_value(value) : 0.0f};
    }
    sampling->biases = biases;
    return ok || FAIL_FIELD(call, "invalid_value", "logit_bias", error,
                            "logit_bias must map token ids from 0 to %lld to numbers from -%d to %d",
                            (long long)vocabulary - 1, MOST_BIAS, MOST_BIAS);
}

/* A hit in the KV cache shows in the usage and in the time to the first token, and tells that someone sent the prefix.
 */
static bool cache_salt_read(Call *call, const json_t *body, Ask *ask, Error *error)
{
    json_t *salt = member_get(body, "cache_salt");
    if (salt && !json_string_length(salt))
        return FAIL_FIELD(call, json_is_string(salt) ? "invalid_value" : "invalid_type", "cache_salt", error,
                          "cache_salt must be a string that is not empty");
    Pool pool = {0};
    json_t *client = json_pack("[s,O?,O?,O?]", call->token.hex, salt, member_get(body, "user"),
                               member_get(body, "safety_identifier"));
    Text text = text_of(json_format(&pool, json_own(&pool, client), JSON_COMPACT));
    Digest digest = sha256_of(text.bytes, text.size);
    digest.hex[2 * sizeof ask->cache_salt] = '\0';
    ask->cache_salt = strtoull(digest.hex, NULL, 16);
    pool_free(&pool);
    return true;
}

static bool settings_read(Call *call, json_t *body, PromptSettings *settings, Ask *ask, Error *error)
{
    const OptionGroup groups[] = {{common_fields, ask},
                                  {ask->is_chat ? chat_fields : text_fields, ask},
                                  {ask->is_chat ? message_fields : prompt_fields, settings}};
    if (!body_fill_strictly(call, body, groups, COUNT_OF(groups), error) ||
        !stream_options_read(call, body, ask, error) || !stops_read(call, member_get(body, "stop"), ask, error) ||
        !biases_read(call, member_get(body, "logit_bias"), &ask->sampling, error) ||
        !cache_salt_read(call, body, ask, error))
        return false;
    ask->is_seeded = member_get(body, "seed") != NULL;
    ask->opens_turn = ask->is_chat && settings->add_generation_prompt;
    ask->logprobs = ask->is_chat ? ask->logprobs : member_get(body, "logprobs") != NULL;
    if (!generation_settle_sampling(call->server->config, &ask->sampling, error))
        return call_blame(call, "unsupported_value", "temperature");
    if (ask->echo && prompt_is_encoded(&call->server->inference))
        return FAIL_FIELD(call, "unsupported_parameter", "echo", error,
                          "echo has no meaning for this model, whose reply does not continue the prompt; remove it");
    return ask->logprobs || !ask->top_logprobs ||
           FAIL_FIELD(call, "invalid_value", "top_logprobs", error, "top_logprobs needs logprobs to be true");
}

/* A length that was asked for must fit. A default one gives way to the context. */
static bool length_settle(Call *call, const Ask *ask, Prompt *prompt, Error *error)
{
    const Server *server = call->server;
    const char *field = ask->is_chat ? "messages" : "prompt";
    if (!prompt_fill_empty(&server->inference, &prompt->tokens, error))
        return call_blame(call, "invalid_value", field);
    int64_t count = prompt->tokens.count;
    int64_t lead = prompt_lead(&server->inference, prompt->tokens);
    int64_t least = ask->max_tokens == LENGTH_UNSET ? 1 : ask->max_tokens;
    if (max_i64(count, lead + least) > server->context)
        return FAIL_FIELD(call, "context_length_exceeded", field, error,
                          "this model's maximum context length is %lld tokens, but the prompt has %lld and the "
                          "reply needs room for %lld; shorten the one or the other",
                          (long long)server->context, (long long)count, (long long)least);
    int64_t wanted = ask->max_tokens;
    int64_t usual = ask->is_chat ? server->context : USUAL_TEXT_TOKENS;
    if (wanted == LENGTH_UNSET && !generation_default_length(server->config, lead, usual, &wanted, error)) {
        error_append(error, "; give max_tokens");
        return call_blame(call, "context_length_exceeded", field);
    }
    prompt->max_tokens = min_i64(wanted, server->context - lead);
    return true;
}

static bool size_check(Call *call, const Ask *ask, Error *error)
{
    int64_t sequences = ask->prompts.count * ask->n;
    int64_t tokens = 0;
    for (const Prompt *prompt = ask->prompts.items; prompt < ask->prompts.items + ask->prompts.count; prompt++)
        tokens += (ask->echo ? prompt->tokens.count : 0) + prompt->max_tokens;
    if (ask->logprobs && tokens * ask->n * (1 + ask->top_logprobs) > MOST_LOGPROBS)
        return FAIL_FIELD(call, "invalid_value", "logprobs", error,
                          "an answer may have at most %s log-probabilities; ask for fewer, or lower max_tokens",
                          number_as_count(MOST_LOGPROBS).text);
    return sequences <= call->server->capacity ||
           FAIL_FIELD(call, "invalid_value", ask->n > 1 ? "n" : "prompt", error,
                      "the request makes %lld sequences and the server takes at most %lld; split it",
                      (long long)sequences, (long long)call->server->capacity);
}

bool ask_read(Call *call, json_t *body, bool is_chat, Ask *ask, Error *error)
{
    PromptSettings settings = prompts_defaults(call->server, is_chat);
    *ask = (Ask){.is_chat = is_chat, .n = 1, .max_tokens = LENGTH_UNSET, .sampling = call->server->config->sampling};
    ASSERT(getentropy(&ask->sampling.seed, sizeof ask->sampling.seed) == 0);
    if (!settings_read(call, body, &settings, ask, error) ||
        !(is_chat ? prompts_read_chat : prompts_read)(call, body, settings, &ask->prompts, error))
        return false;
    for (int64_t i = 0; i < ask->prompts.count; i++)
        if (!length_settle(call, ask, &ask->prompts.items[i], error))
            return false;
    return size_check(call, ask, error);
}
