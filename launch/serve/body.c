#include "launch/serve/body.h"

#include "core/json.h"
#include "core/number.h"
#include "core/text.h"
#include "launch/serve/server.h"

/* Fields of OpenAI's API and of vLLM's that change no answer. */
static const char *const harmless[] = {
    "model",
    "user",
    "metadata",
    "store",
    "service_tier",
    "safety_identifier",
    "prompt_cache_key",
    "request_id",
    "priority",
    "prediction",
    "parallel_tool_calls",
    "prompt_cache_retention",
};

/* Those that would, each with a list of the values that ask for nothing. */
static const struct {
    const char *key, *neutral;
} lacking[] = {
    {"tools", "[[]]"},
    {"tool_choice", "[\"none\", \"auto\"]"},
    {"functions", "[[]]"},
    {"function_call", "[\"none\", \"auto\"]"},
    {"response_format", "[{\"type\": \"text\"}]"},
    {"modalities", "[[\"text\"]]"},
    {"audio", "[]"},
    {"reasoning_effort", "[]"},
    {"verbosity", "[]"},
    {"web_search_options", "[]"},
    {"suffix", "[\"\"]"},
    {"best_of", "[1]"},
    {"echo", "[false]"},
    {"use_beam_search", "[false]"},
    {"length_penalty", "[1, 1.0]"},
    {"min_tokens", "[0]"},
    {"stop_token_ids", "[[]]"},
    {"include_stop_str_in_output", "[false]"},
    {"skip_special_tokens", "[true]"},
    {"spaces_between_special_tokens", "[true]"},
    {"bad_words", "[[]]"},
    {"allowed_token_ids", "[]"},
    {"truncate_prompt_tokens", "[]"},
    {"prompt_logprobs", "[]"},
    {"cache_salt", "[]"},
    {"continue_final_message", "[false]"},
    {"chat_template", "[]"},
    {"documents", "[[]]"},
    {"structured_outputs", "[]"},
    {"guided_json", "[]"},
    {"guided_regex", "[]"},
    {"guided_choice", "[]"},
    {"guided_grammar", "[]"},
};

static bool depth_fits(json_t *value, int levels)
{
    const char *key = NULL;
    size_t index = 0;
    json_t *child = NULL;
    bool fits = levels > 0 || !(json_is_array(value) || json_is_object(value));
    json_array_foreach (value, index, child)
        fits = fits && depth_fits(child, levels - 1);
    json_object_foreach (value, key, child)
        fits = fits && depth_fits(child, levels - 1);
    return fits;
}

static bool body_check(Call *call, json_t *body, Error *error)
{
    const char *served = call->server->inference.name;
    const json_t *model = body_get(body, "model");
    if (!json_is_object(body))
        return FAIL_INPUT(error, "the body must be a JSON object");
    if (!depth_fits(body, DOCUMENT_MOST_DEPTH))
        return FAIL_INPUT(error, "the body nests more than %d levels deep", DOCUMENT_MOST_DEPTH);
    if (model && !json_is_string(model))
        return FAIL_INPUT(error, "model must be a string");
    return !model || text_equal(body_text(model), text_of(served)) ||
           FAIL_CALL(call, 404, error, "there is no model '%.200s' here; ask for '%s'", json_string_value(model),
                     served);
}

/* About what jansson takes for the values of a document, besides their texts. */
static int64_t tree_bytes(const char *bytes, size_t size)
{
    enum { VALUE_BYTES = 56, MEMBER_BYTES = 96, CONTAINER_BYTES = 240 };
    int64_t total = 0;
    bool quoted = false;
    for (size_t i = 0; i < size; i += bytes[i] == '\\' ? 2 : 1) {
        char mark = bytes[i];
        quoted ^= mark == '"';
        if (!quoted)
            total += mark == ','                  ? VALUE_BYTES
                     : mark == ':'                ? MEMBER_BYTES
                     : mark == '[' || mark == '{' ? CONTAINER_BYTES
                                                  : 0;
    }
    return total;
}

bool body_read(Call *call, BodyReader read, bool may_be_empty, Error *error)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    size_t size = evbuffer_get_length(call->body);
    const char *bytes = size ? (char *)evbuffer_pullup(call->body, -1) : "";
    size_t first = size >= 3 && memcmp(bytes, byte_order_mark, 3) == 0 ? 3 : 0;
    int64_t tree = call->server->inference.settings.budget ? tree_bytes(bytes, size) : 0;
    if (tree > MOST_BODY_BYTES)
        return FAIL_CALL(call, 413, error,
                         "this body's values would take %s, and under the server's memory budget they may have %s; "
                         "send fewer at once",
                         number_as_size(tree).text, number_as_size(MOST_BODY_BYTES).text);
    json_error_t problem = {0};
    json_t *body =
        size || !may_be_empty ? json_loadb(bytes + first, size - first, JSON_ALLOW_NUL, &problem) : json_object();
    evbuffer_drain(call->body, size);
    if (!body)
        return FAIL_INPUT(error, "the body is not valid JSON: %s, at byte %d", problem.text, problem.position);
    bool ok = body_check(call, body, error) && read(call, body, error);
    json_decref(body);
    return ok;
}

json_t *body_get(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

static bool value_read(json_t *value, const Field *field, void *target, Error *error)
{
    Pool pool = {0};
    Node *node =
        json_is_array(value) || json_is_object(value) ? &(Node){NODE_LIST} : json_to_node(&pool, value, &(Node){0});
    node->key = field->key;
    bool ok = field_read(node, field, target, error);
    pool_free(&pool);
    return ok;
}

bool body_fill(const json_t *object, const Field *fields, void *target, Error *error)
{
    for (const Field *field = fields; field->key; field++) {
        json_t *value = body_get(object, field->key);
        if (value && field->type != FIELD_NODE && !value_read(value, field, target, error))
            return false;
    }
    return true;
}

static bool lack_check(const char *key, const json_t *value, const char *neutral, Error *error)
{
    json_t *values = json_loads(neutral, 0, NULL);
    bool is_neutral = false;
    for (size_t i = 0; i < json_array_size(values); i++)
        is_neutral |= json_equal(value, json_array_get(values, i));
    json_decref(values);
    return is_neutral || FAIL_INPUT(error, "%s is not supported here, and would change the answer; leave it out", key);
}

static bool key_check(const char *key, const json_t *value, Names known, Error *error)
{
    for (int i = 0; i < known.count; i++)
        if (strcmp(key, known.items[i]) == 0)
            return true;
    for (int i = 0; i < COUNT_OF(lacking); i++)
        if (strcmp(key, lacking[i].key) == 0)
            return lack_check(key, value, lacking[i].neutral, error);
    const char *closest = text_closest(key, known);
    return closest ? FAIL_INPUT(error, "unknown field '%s'; did you mean '%s'?", key, closest)
                   : FAIL_INPUT(error, "unknown field '%.200s'; leave it out", key);
}

bool body_fill_strictly(json_t *body, const OptionGroup *groups, int group_count, Error *error)
{
    Pool pool = {0};
    Names known = {0};
    bool ok = true;
    for (const OptionGroup *group = groups; group < groups + group_count; group++) {
        for (const Field *field = group->fields; field->key; field++)
            POOL_APPEND(&pool, known.items, known.count, field->key);
        ok = ok && body_fill(body, group->fields, group->target, error);
    }
    for (int i = 0; i < COUNT_OF(harmless); i++)
        POOL_APPEND(&pool, known.items, known.count, harmless[i]);
    const char *key = NULL;
    const json_t *value = NULL;
    json_object_foreach (body, key, value)
        ok = ok && (json_is_null(value) || key_check(key, value, known, error));
    pool_free(&pool);
    return ok;
}

bool body_ids(Call *call, const char *key, const json_t *list, Tokens *tokens, Error *error)
{
    int64_t vocabulary = call->server->inference.model.vocabulary;
    bool ok = json_is_array(list);
    tokens->count = (int64_t)json_array_size(list);
    tokens->ids = POOL_NEW(&call->pool, int32_t, tokens->count);
    for (int64_t i = 0; ok && i < tokens->count; i++) {
        const json_t *id = json_array_get(list, (size_t)i);
        ok = json_is_integer(id) && range_contains((Range){0, vocabulary}, json_integer_value(id));
        tokens->ids[i] = (int32_t)json_integer_value(id);
    }
    return ok || FAIL_INPUT(error, "%s must list token ids from 0 to %lld", key, (long long)vocabulary - 1);
}
