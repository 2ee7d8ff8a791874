#include "launch/serve/openai/completion_request.h"

#include <math.h>
#include <sys/random.h>

#include "core/number.h"
#include "launch/serve/server.h"

enum {
    MAX_CHOICES = 128,
    MAX_STOPS = 64,
    MAX_STOP_BYTES = 1024,
    MAX_LOGIT_BIAS = 100,
    MAX_RESPONSE_LOGPROBS = 1 << 22,
    DEFAULT_MAX_TOKENS = 16, /* OpenAI's default for /v1/completions */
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
    {.key = "stream_options", .type = FIELD_NODE},
    {.key = "stop", .type = FIELD_NODE},
    {.key = "logit_bias", .type = FIELD_NODE},
    {0},
};

/* `logprobs` is a count on one route, and a switch on the other. */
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

static const Field stream_options_fields[] = {
    {FIELD("include_usage", FIELD_BOOLEAN, AT(include_usage))},
    {FIELD("continuous_usage_stats", FIELD_BOOLEAN, AT(continuous_usage_stats))},
    {.key = "include_obfuscation", .type = FIELD_NODE},
    {0},
};

static bool stream_options_parse(HttpRequest *request, const json_t *body, CompletionRequest *params, Error *error)
{
    if (!json_body_fill_section(request, body, "stream_options", stream_options_fields, params, error))
        return false;
    /* OpenAI pads its events against eavesdroppers unless it is told not to. This server never pads them. */
    const json_t *obfuscation = json_member(json_member(body, "stream_options"), "include_obfuscation");
    if (obfuscation && !json_is_false(obfuscation))
        return json_body_fail_unsupported(request, "stream_options.include_obfuscation", error);
    return true;
}

/* `value` is one stop string, a list of them, or NULL. */
static bool stops_parse(HttpRequest *request, const json_t *value, CompletionRequest *params, Error *error)
{
    if (!value)
        return true;
    Pool *pool = &request->pool;
    size_t count = json_is_array(value) ? json_array_size(value) : 1;
    for (size_t i = 0; i < count; i++) {
        const json_t *stop = json_is_array(value) ? json_array_get(value, i) : value;
        if (count > MAX_STOPS || !json_is_string(stop) || json_string_length(stop) > MAX_STOP_BYTES)
            return FAIL_FIELD(request, json_is_string(stop) ? "invalid_value" : "invalid_type", "stop", error,
                              "stop must be a string or a list of at most %d, each of at most %d bytes", MAX_STOPS,
                              MAX_STOP_BYTES);
        /* An empty string would stop every output before it began. */
        if (!json_string_length(stop))
            continue;
        StopString compiled = stop_string_compile(pool, text_copy(pool, json_string_text(stop)));
        POOL_APPEND(pool, params->stops, params->stop_count, compiled);
    }
    return true;
}

static bool logit_bias_entry_parse(const char *key, const json_t *value, int64_t vocab_size, LogitBias *entry)
{
    int64_t id = 0;
    if (!text_has_only(text_of(key), "0123456789") || !number_parse_integer(key, &id) || id >= vocab_size)
        return false;
    if (!json_is_number(value) && !json_is_null(value))
        return false;
    double bias = json_number_value(value);
    if (fabs(bias) > MAX_LOGIT_BIAS)
        return false;
    *entry = (LogitBias){(int32_t)id, (float)bias};
    return true;
}

static bool logit_bias_parse(HttpRequest *request, json_t *map, SamplingParams *sampling, Error *error)
{
    int64_t vocab_size = request->server->inference.model.vocab_size;
    int64_t count = (int64_t)json_object_size(map);
    LogitBias *entries = POOL_NEW(&request->pool, LogitBias, count);
    bool ok = !map || (json_is_object(map) && count <= vocab_size);
    const char *key = NULL;
    const json_t *value = NULL;
    json_object_foreach (map, key, value) {
        ok = ok && logit_bias_entry_parse(key, value, vocab_size, &entries[sampling->logit_bias_count]);
        sampling->logit_bias_count++;
    }
    sampling->logit_bias = entries;
    if (!ok)
        return FAIL_FIELD(request, "invalid_value", "logit_bias", error,
                          "logit_bias must map token ids from 0 to %lld to numbers from -%d to %d",
                          (long long)vocab_size - 1, MAX_LOGIT_BIAS, MAX_LOGIT_BIAS);
    return true;
}

/* A hit in the prefix cache shows in `usage` and in the TTFT, and reveals that someone has sent that prefix. So
 * requests share KV blocks only if their bearer token, cache_salt, user and safety_identifier all agree. */
static bool cache_salt_parse(HttpRequest *request, const json_t *body, CompletionRequest *params, Error *error)
{
    json_t *salt = json_member(body, "cache_salt");
    if (salt && !json_string_length(salt))
        return FAIL_FIELD(request, json_is_string(salt) ? "invalid_value" : "invalid_type", "cache_salt", error,
                          "cache_salt must be a string that is not empty");
    Pool pool = {0};
    json_t *client = json_pack("[s,O?,O?,O?]", request->token_digest.hex, salt, json_member(body, "user"),
                               json_member(body, "safety_identifier"));
    Text text = text_of(json_format(&pool, json_own(&pool, client), JSON_COMPACT));
    /* The salt is the digest's first 64 bits. */
    Digest digest = sha256_of(text.bytes, text.size);
    digest.hex[2 * sizeof params->cache_salt] = '\0';
    params->cache_salt = strtoull(digest.hex, NULL, 16);
    pool_free(&pool);
    return true;
}

/* Reads all of the body but the prompts themselves. */
static bool settings_parse(HttpRequest *request, json_t *body, PromptSettings *prompt_settings,
                           CompletionRequest *params, Error *error)
{
    const Server *server = request->server;
    const OptionGroup groups[] = {
        {common_fields, params},
        {params->is_chat ? chat_fields : text_fields, params},
        {params->is_chat ? chat_prompt_fields : text_prompt_fields, prompt_settings},
    };
    if (!json_body_fill_strict(request, body, groups, COUNT_OF(groups), error) ||
        !stream_options_parse(request, body, params, error) ||
        !stops_parse(request, json_member(body, "stop"), params, error) ||
        !logit_bias_parse(request, json_member(body, "logit_bias"), &params->sampling, error) ||
        !cache_salt_parse(request, body, params, error))
        return false;
    params->is_seeded = json_member(body, "seed") != NULL;
    params->starts_message = params->is_chat && prompt_settings->add_generation_prompt;
    if (!params->is_chat)
        params->logprobs = json_member(body, "logprobs") != NULL;
    if (!generation_config_resolve_sampling(server->generation_config, &params->sampling, error))
        return request_set_error_details(request, "unsupported_value", "temperature");
    if (params->echo && prompt_goes_to_encoder(&server->inference))
        return FAIL_FIELD(request, "unsupported_parameter", "echo", error,
                          "echo has no meaning for this model, whose reply does not continue the prompt; remove it");
    if (params->top_logprobs && !params->logprobs)
        return FAIL_FIELD(request, "invalid_value", "top_logprobs", error, "top_logprobs needs logprobs to be true");
    return true;
}

/* Sets the prompt's max_tokens. One that the client gave must fit the context, while a default is shortened to fit. */
static bool max_tokens_resolve(HttpRequest *request, const CompletionRequest *params, Prompt *prompt, Error *error)
{
    const Server *server = request->server;
    const char *field = params->is_chat ? "messages" : "prompt";
    if (!prompt_fill_empty(&server->inference, &prompt->tokens, error))
        return request_set_error_details(request, "invalid_value", field);
    int64_t prompt_length = prompt->tokens.count;
    int64_t decoder_length = prompt_decoder_length(&server->inference, prompt->tokens);
    int64_t min_output = params->max_tokens == LENGTH_UNSET ? 1 : params->max_tokens;
    if (max_i64(prompt_length, decoder_length + min_output) > server->max_model_len)
        return FAIL_FIELD(request, "context_length_exceeded", field, error,
                          "this model's maximum context length is %lld tokens, but the prompt has %lld and the "
                          "reply needs room for %lld; shorten the one or the other",
                          (long long)server->max_model_len, (long long)prompt_length, (long long)min_output);
    int64_t max_tokens = params->max_tokens;
    int64_t api_default = params->is_chat ? server->max_model_len : DEFAULT_MAX_TOKENS;
    if (max_tokens == LENGTH_UNSET &&
        !generation_config_max_tokens(server->generation_config, decoder_length, api_default, &max_tokens, error)) {
        error_append(error, "; give max_tokens");
        return request_set_error_details(request, "context_length_exceeded", field);
    }
    prompt->max_tokens = min_i64(max_tokens, server->max_model_len - decoder_length);
    return true;
}

/* Rejects a request that would be too large even for an idle server. */
static bool size_check(HttpRequest *request, const CompletionRequest *params, Error *error)
{
    int64_t tokens = 0;
    for (int64_t i = 0; i < params->prompts.count; i++) {
        const Prompt *prompt = &params->prompts.items[i];
        tokens += prompt->max_tokens;
        if (params->echo)
            tokens += prompt->tokens.count;
    }
    if (params->logprobs && tokens * params->n * (1 + params->top_logprobs) > MAX_RESPONSE_LOGPROBS)
        return FAIL_FIELD(request, "invalid_value", "logprobs", error,
                          "an answer may have at most %s log-probabilities; ask for fewer, or lower max_tokens",
                          number_format_count(MAX_RESPONSE_LOGPROBS).text);
    int64_t sequences = params->prompts.count * params->n;
    if (sequences > request->server->max_sequences)
        return FAIL_FIELD(request, "invalid_value", params->n > 1 ? "n" : "prompt", error,
                          "the request makes %lld sequences and the server takes at most %lld; split it",
                          (long long)sequences, (long long)request->server->max_sequences);
    return true;
}

bool completion_request_parse(HttpRequest *request, json_t *body, bool is_chat, CompletionRequest *params, Error *error)
{
    PromptSettings prompt_settings = prompt_settings_default(request->server, is_chat);
    *params = (CompletionRequest){
        .is_chat = is_chat,
        .n = 1,
        .max_tokens = LENGTH_UNSET,
        .sampling = request->server->generation_config->sampling,
    };
    ASSERT(getentropy(&params->sampling.seed, sizeof params->sampling.seed) == 0);
    if (!settings_parse(request, body, &prompt_settings, params, error) ||
        !prompts_parse(request, body, prompt_settings, &params->prompts, error))
        return false;
    for (int64_t i = 0; i < params->prompts.count; i++)
        if (!max_tokens_resolve(request, params, &params->prompts.items[i], error))
            return false;
    return size_check(request, params, error);
}
