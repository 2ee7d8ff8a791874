#include "launch/serve/openai/completion_request.h"

#include <math.h>
#include <sys/random.h>

#include "core/number.h"
#include "launch/serve/server.h"

enum {
    MAX_CHOICES = 128,
    MAX_STOPS = 64,
    MAX_STOP_BYTES = 1024,
    MAX_BIAS = 100,
    MAX_LOGPROBS = 1 << 22, /* that one answer could come to */
    USUAL_TEXT_TOKENS = 16, /* OpenAI's default for completions */
};

#define AT(member) offsetof(CompletionRequest, member)

static const Field common_fields[] = {
    {FIELD("temperature", FIELD_REAL, AT(sampling.temperature)), .max = 1e6},
    {FIELD("top_p", FIELD_REAL, AT(sampling.top_p)), .max = 1},
    {FIELD("top_k", FIELD_INTEGER, AT(sampling.top_k)), .min = -1, .max = 0x1p63},
    {FIELD("min_p", FIELD_REAL, AT(sampling.min_p)), .max = 1},
    {FIELD("repetition_penalty", FIELD_REAL, AT(sampling.repetition_penalty)), .min = 1e-6, .max = 1e6},
    {FIELD("max_tokens", FIELD_INTEGER, AT(max_tokens)), .max = 0x1p62},
    {FIELD("max_completion_tokens", FIELD_INTEGER, AT(max_tokens)), .max = 0x1p62},
    {FIELD("n", FIELD_INTEGER, AT(n)), .min = 1, .max = MAX_CHOICES},
    {FIELD("seed", FIELD_INTEGER, AT(sampling.seed)), .min = -0x1p63, .max = 0x1p63},
    {FIELD("presence_penalty", FIELD_REAL, AT(sampling.presence_penalty)), .min = -2, .max = 2},
    {FIELD("frequency_penalty", FIELD_REAL, AT(sampling.frequency_penalty)), .min = -2, .max = 2},
    {FIELD("ignore_eos", FIELD_BOOLEAN, AT(ignore_eos))},
    {FIELD("stream", FIELD_BOOLEAN, AT(stream))},
    {FIELD("return_token_ids", FIELD_BOOLEAN, AT(return_token_ids))},
    {"stream_options", FIELD_NODE},
    {"stop", FIELD_NODE},
    {"logit_bias", FIELD_NODE},
    {0},
};

static const Field text_fields[] = {
    {FIELD("logprobs", FIELD_INTEGER, AT(top_logprobs)), .max = MAX_TOP_LOGPROBS},
    {FIELD("echo", FIELD_BOOLEAN, AT(echo))},
    {0},
};

static const Field chat_fields[] = {
    {FIELD("logprobs", FIELD_BOOLEAN, AT(logprobs))},
    {FIELD("top_logprobs", FIELD_INTEGER, AT(top_logprobs)), .max = MAX_TOP_LOGPROBS},
    {0},
};

/* OpenAI pads events against eavesdroppers unless told not to. We never do. */
static const Field stream_fields[] = {
    {FIELD("include_usage", FIELD_BOOLEAN, AT(include_usage))},
    {FIELD("continuous_usage_stats", FIELD_BOOLEAN, AT(continuous_usage))},
    {"include_obfuscation", FIELD_NODE},
    {0},
};

static bool stream_options_read(HttpRequest *request, const json_t *body, CompletionRequest *params, Error *error)
{
    const json_t *obfuscation = json_member(json_member(body, "stream_options"), "include_obfuscation");
    return json_body_fill_section(request, body, "stream_options", stream_fields, params, error) &&
           (!obfuscation || json_is_false(obfuscation) ||
            json_body_fail_unsupported(request, "stream_options.include_obfuscation", error));
}

/* An empty one would stop every reply before it began, so it counts as none. */
static bool stops_read(HttpRequest *request, const json_t *value, CompletionRequest *params, Error *error)
{
    size_t count = json_is_array(value) ? json_array_size(value) : value != NULL;
    for (size_t i = 0; i < count; i++) {
        const json_t *stop = json_is_array(value) ? json_array_get(value, i) : value;
        if (count > MAX_STOPS || !json_is_string(stop) || json_string_length(stop) > MAX_STOP_BYTES)
            return FAIL_FIELD(request, json_is_string(stop) ? "invalid_value" : "invalid_type", "stop", error,
                              "stop must be a string or a list of at most %d, each of at most %d bytes", MAX_STOPS,
                              MAX_STOP_BYTES);
        if (json_string_length(stop))
            POOL_APPEND(&request->pool, params->stops, params->stop_count,
                        stop_string_compile(&request->pool, text_copy(&request->pool, json_string_text(stop))));
    }
    return true;
}

static bool biases_read(HttpRequest *request, json_t *map, SamplingParams *sampling, Error *error)
{
    int64_t vocabulary = request->server->inference.model.vocab_size;
    LogitBias *biases = POOL_NEW(&request->pool, LogitBias, (int64_t)json_object_size(map));
    const char *key = NULL;
    const json_t *value = NULL;
    bool ok = !map || (json_is_object(map) && (int64_t)json_object_size(map) <= vocabulary);
    json_object_foreach (map, key, value) {
        int64_t id = 0;
        ok = ok && !key[strspn(key, "0123456789")] && number_parse_integer(key, &id) &&
             range_contains((Range){0, vocabulary}, id) && (json_is_number(value) || json_is_null(value)) &&
             fabs(json_number_value(value)) <= MAX_BIAS;
        biases[sampling->logit_bias_count++] = (LogitBias){(int32_t)id, ok ? (float)json_number_value(value) : 0.0f};
    }
    sampling->logit_bias = biases;
    return ok || FAIL_FIELD(request, "invalid_value", "logit_bias", error,
                            "logit_bias must map token ids from 0 to %lld to numbers from -%d to %d",
                            (long long)vocabulary - 1, MAX_BIAS, MAX_BIAS);
}

/* A hit in the KV cache shows in the usage and in the time to the first token, and tells that someone sent the prefix.
 */
static bool cache_salt_read(HttpRequest *request, const json_t *body, CompletionRequest *params, Error *error)
{
    json_t *salt = json_member(body, "cache_salt");
    if (salt && !json_string_length(salt))
        return FAIL_FIELD(request, json_is_string(salt) ? "invalid_value" : "invalid_type", "cache_salt", error,
                          "cache_salt must be a string that is not empty");
    Pool pool = {0};
    json_t *client = json_pack("[s,O?,O?,O?]", request->token_digest.hex, salt, json_member(body, "user"),
                               json_member(body, "safety_identifier"));
    Text text = text_of(json_format(&pool, json_own(&pool, client), JSON_COMPACT));
    Digest digest = sha256_of(text.bytes, text.size);
    digest.hex[2 * sizeof params->cache_salt] = '\0';
    params->cache_salt = strtoull(digest.hex, NULL, 16);
    pool_free(&pool);
    return true;
}

static bool settings_read(HttpRequest *request, json_t *body, PromptSettings *settings, CompletionRequest *params,
                          Error *error)
{
    const OptionGroup groups[] = {{common_fields, params},
                                  {params->is_chat ? chat_fields : text_fields, params},
                                  {params->is_chat ? message_fields : prompt_fields, settings}};
    if (!json_body_fill_strict(request, body, groups, COUNT_OF(groups), error) ||
        !stream_options_read(request, body, params, error) ||
        !stops_read(request, json_member(body, "stop"), params, error) ||
        !biases_read(request, json_member(body, "logit_bias"), &params->sampling, error) ||
        !cache_salt_read(request, body, params, error))
        return false;
    params->is_seeded = json_member(body, "seed") != NULL;
    params->starts_message = params->is_chat && settings->add_generation_prompt;
    params->logprobs = params->is_chat ? params->logprobs : json_member(body, "logprobs") != NULL;
    if (!generation_config_resolve_sampling(request->server->generation_config, &params->sampling, error))
        return request_set_error_details(request, "unsupported_value", "temperature");
    if (params->echo && prompt_goes_to_encoder(&request->server->inference))
        return FAIL_FIELD(request, "unsupported_parameter", "echo", error,
                          "echo has no meaning for this model, whose reply does not continue the prompt; remove it");
    return params->logprobs || !params->top_logprobs ||
           FAIL_FIELD(request, "invalid_value", "top_logprobs", error, "top_logprobs needs logprobs to be true");
}

/* A length that was asked for must fit. A default one gives way to the context. */
static bool length_settle(HttpRequest *request, const CompletionRequest *params, Prompt *prompt, Error *error)
{
    const Server *server = request->server;
    const char *field = params->is_chat ? "messages" : "prompt";
    if (!prompt_fill_empty(&server->inference, &prompt->tokens, error))
        return request_set_error_details(request, "invalid_value", field);
    int64_t count = prompt->tokens.count;
    int64_t lead = prompt_decoder_length(&server->inference, prompt->tokens);
    int64_t least = params->max_tokens == LENGTH_UNSET ? 1 : params->max_tokens;
    if (max_i64(count, lead + least) > server->max_model_len)
        return FAIL_FIELD(request, "context_length_exceeded", field, error,
                          "this model's maximum context length is %lld tokens, but the prompt has %lld and the "
                          "reply needs room for %lld; shorten the one or the other",
                          (long long)server->max_model_len, (long long)count, (long long)least);
    int64_t wanted = params->max_tokens;
    int64_t usual = params->is_chat ? server->max_model_len : USUAL_TEXT_TOKENS;
    if (wanted == LENGTH_UNSET &&
        !generation_config_max_tokens(server->generation_config, lead, usual, &wanted, error)) {
        error_append(error, "; give max_tokens");
        return request_set_error_details(request, "context_length_exceeded", field);
    }
    prompt->max_tokens = min_i64(wanted, server->max_model_len - lead);
    return true;
}

static bool size_check(HttpRequest *request, const CompletionRequest *params, Error *error)
{
    int64_t sequences = params->prompts.count * params->n;
    int64_t tokens = 0;
    for (const Prompt *prompt = params->prompts.items; prompt < params->prompts.items + params->prompts.count; prompt++)
        tokens += (params->echo ? prompt->tokens.count : 0) + prompt->max_tokens;
    if (params->logprobs && tokens * params->n * (1 + params->top_logprobs) > MAX_LOGPROBS)
        return FAIL_FIELD(request, "invalid_value", "logprobs", error,
                          "an answer may have at most %s log-probabilities; ask for fewer, or lower max_tokens",
                          number_format_count(MAX_LOGPROBS).text);
    return sequences <= request->server->max_sequences ||
           FAIL_FIELD(request, "invalid_value", params->n > 1 ? "n" : "prompt", error,
                      "the request makes %lld sequences and the server takes at most %lld; split it",
                      (long long)sequences, (long long)request->server->max_sequences);
}

bool completion_request_parse(HttpRequest *request, json_t *body, bool is_chat, CompletionRequest *params, Error *error)
{
    PromptSettings settings = prompt_settings_default(request->server, is_chat);
    *params = (CompletionRequest){.is_chat = is_chat,
                                  .n = 1,
                                  .max_tokens = LENGTH_UNSET,
                                  .sampling = request->server->generation_config->sampling};
    ASSERT(getentropy(&params->sampling.seed, sizeof params->sampling.seed) == 0);
    if (!settings_read(request, body, &settings, params, error) ||
        !(is_chat ? prompts_from_chat : prompts_from_text)(request, body, settings, &params->prompts, error))
        return false;
    for (int64_t i = 0; i < params->prompts.count; i++)
        if (!length_settle(request, params, &params->prompts.items[i], error))
            return false;
    return size_check(request, params, error);
}
