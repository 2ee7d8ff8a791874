#include "launch/serve/ask.h"

#include <float.h>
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
    UNSET = -1,
};

#define AT(member) offsetof(Ask, member)

/* Requests and generation_config.json name these alike. */
static const Field sampling_fields[] = {
    {"temperature", FIELD_REAL, AT(sampling.temperature), .most = 1e6},
    {"top_p", FIELD_REAL, AT(sampling.top_p), .most = 1},
    {"top_k", FIELD_INTEGER, AT(sampling.top_k), .least = -1, .most = 0x1p63},
    {"min_p", FIELD_REAL, AT(sampling.min_p), .most = 1},
    {"repetition_penalty", FIELD_REAL, AT(sampling.repetition_penalty), .least = 1e-6, .most = 1e6},
    {0},
};

static const Field common_fields[] = {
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

static const Field stream_fields[] = {{"include_usage", FIELD_BOOLEAN, AT(include_usage)}, {0}};
static const Field length_fields[] = {{"max_new_tokens", FIELD_INTEGER, AT(max_tokens), .most = 0x1p62}, {0}};

bool ask_defaults(const Companions *companions, Ask *defaults, Error *error)
{
    const json_t *generation = companions->generation;
    *defaults = (Ask){.n = 1, .max_tokens = UNSET, .sampling = {.temperature = 1.0, .top_p = 1.0}};
    bool ok = body_fill(generation, sampling_fields, defaults, error) &&
              body_fill(generation, length_fields, defaults, error);
    if (!ok)
        error_prefix(error, "generation_config.json: ");
    if (json_is_false(json_object_get(generation, "do_sample")))
        defaults->sampling.temperature = 0.0;
    return ok;
}

/* An empty one would stop every reply before it began, so it counts as none. */
static bool stops_read(Call *call, const json_t *value, Ask *ask, Error *error)
{
    size_t count = json_is_array(value) ? json_array_size(value) : value != NULL;
    for (size_t i = 0; i < count; i++) {
        const json_t *stop = json_is_array(value) ? json_array_get(value, i) : value;
        if (count > MOST_STOPS || !json_is_string(stop) || json_string_length(stop) > MOST_STOP_BYTES)
            return FAIL_INPUT(error, "stop must be a string or a list of at most %d, each of at most %d bytes",
                              MOST_STOPS, MOST_STOP_BYTES);
        if (json_string_length(stop))
            POOL_APPEND(&call->pool, ask->stops, ask->stop_count, text_copy(&call->pool, body_text(stop)));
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
        ok = ok && number_parse_integer(key, &id) && range_contains((Range){0, vocabulary}, id) &&
             (json_is_number(value) || json_is_null(value)) && fabs(json_number_value(value)) <= MOST_BIAS;
        biases[sampling->bias_count++] = (LogitBias){(int32_t)id, ok ? (float)json_number_value(value) : 0.0f};
    }
    sampling->biases = biases;
    return ok || FAIL_INPUT(error, "logit_bias must map token ids from 0 to %lld to numbers from -%d to %d",
                            (long long)vocabulary - 1, MOST_BIAS, MOST_BIAS);
}

static bool settings_read(Call *call, json_t *body, PromptSettings *settings, Ask *ask, Error *error)
{
    const json_t *stream_options = body_get(body, "stream_options");
    const OptionGroup groups[] = {{sampling_fields, ask},
                                  {common_fields, ask},
                                  {ask->is_chat ? chat_fields : text_fields, ask},
                                  {ask->is_chat ? message_fields : prompt_fields, settings}};
    if (!body_fill_strictly(body, groups, COUNT_OF(groups), error) ||
        !body_fill(stream_options, stream_fields, ask, error) ||
        !stops_read(call, body_get(body, "stop"), ask, error) ||
        !biases_read(call, body_get(body, "logit_bias"), &ask->sampling, error))
        return false;
    ask->logprobs = ask->is_chat ? ask->logprobs : body_get(body, "logprobs") != NULL;
    /* To the engine, 0 turns either off. */
    ask->sampling.top_k = max_i64(0, ask->sampling.top_k);
    ask->sampling.top_p = fmax(DBL_MIN, ask->sampling.top_p);
    if (ask->echo && prompt_is_encoded(&call->server->inference))
        return FAIL_INPUT(error,
                          "echo has no meaning for this model, whose reply does not continue the prompt; remove it");
    if (stream_options && !json_is_object(stream_options))
        return FAIL_INPUT(error, "stream_options must be an object");
    return ask->logprobs || !ask->top_logprobs || FAIL_INPUT(error, "top_logprobs needs logprobs to be true");
}

/* A length that was asked for must fit. A default one gives way to the context. */
static bool length_settle(const Server *server, Ask *ask, Error *error)
{
    int64_t usual = server->defaults.max_tokens != UNSET ? server->defaults.max_tokens
                    : ask->is_chat                       ? server->context
                                                         : USUAL_TEXT_TOKENS;
    int64_t least = ask->max_tokens == UNSET ? 1 : ask->max_tokens;
    int64_t tokens = 0;
    ask->max_tokens = ask->max_tokens == UNSET ? usual : ask->max_tokens;
    for (Prompt *prompt = ask->prompts.items; prompt < ask->prompts.items + ask->prompts.count; prompt++) {
        if (!prompt_fill_empty(&server->inference, &prompt->tokens, error))
            return false;
        int64_t count = prompt->tokens.count;
        int64_t lead = prompt_lead(&server->inference, prompt->tokens);
        if (max_i64(count, lead + least) > server->context)
            return FAIL_INPUT(error,
                              "this model's maximum context length is %lld tokens, but the prompt has %lld and the "
                              "reply needs room for %lld; shorten the one or the other",
                              (long long)server->context, (long long)count, (long long)least);
        tokens += (ask->echo ? count : 0) + min_i64(ask->max_tokens, server->context - lead);
    }
    return !ask->logprobs || tokens * ask->n * (1 + ask->top_logprobs) <= MOST_LOGPROBS ||
           FAIL_INPUT(error, "an answer may have at most %s log-probabilities; ask for fewer, or lower max_tokens",
                      number_as_count(MOST_LOGPROBS).text);
}

bool ask_read(Call *call, json_t *body, bool is_chat, Ask *ask, Error *error)
{
    const Server *server = call->server;
    PromptSettings settings = prompts_defaults(is_chat);
    *ask = server->defaults;
    ask->is_chat = is_chat;
    ask->max_tokens = UNSET;
    ASSERT(getentropy(&ask->sampling.seed, sizeof ask->sampling.seed) == 0);
    if (!settings_read(call, body, &settings, ask, error) ||
        !(is_chat ? prompts_read_chat : prompts_read)(call, body, settings, &ask->prompts, error) ||
        !length_settle(server, ask, error))
        return false;
    return ask->prompts.count * ask->n <= server->capacity ||
           FAIL_INPUT(error, "the request makes %lld sequences and the server takes at most %lld; split it",
                      (long long)(ask->prompts.count * ask->n), (long long)server->capacity);
}
