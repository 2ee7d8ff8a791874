#include "launch/serve/openai/json_body.h"

#include <math.h>

#include "core/config/json.h"
#include "core/text.h"
#include "launch/serve/server.h"

/* Fields of OpenAI's API and of vLLM's that change no answer. */
static const char *const harmless[] = {
    "model",
    "user",
    "cache_salt",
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
    {"continue_final_message", "[false]"},
    {"chat_template", "[]"},
    {"documents", "[[]]"},
    {"structured_outputs", "[]"},
    {"guided_json", "[]"},
    {"guided_regex", "[]"},
    {"guided_choice", "[]"},
    {"guided_grammar", "[]"},
    {"return_tokens_as_token_ids", "[false]"},
    {"logits_processors", "[[]]"},
    {"mm_processor_kwargs", "[{}]"},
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

bool json_body_check_model(HttpRequest *request, Text name, Error *error)
{
    const char *served = request->server->inference.name;
    if (text_equal(name, text_of(served)))
        return true;
    request->error_status = MHD_HTTP_NOT_FOUND;
    return FAIL_FIELD(request, "model_not_found", "model", error, "there is no model '%.200s' here; ask for '%s'",
                      name.bytes, served);
}

static bool body_check(HttpRequest *request, json_t *body, Error *error)
{
    const json_t *model = json_member(body, "model");
    if (!json_is_object(body))
        return FAIL_FIELD(request, "invalid_type", NULL, error, "the body must be a JSON object");
    if (!depth_fits(body, DOCUMENT_MAX_DEPTH))
        return FAIL_INPUT(error, "the body nests more than %d levels deep", DOCUMENT_MAX_DEPTH);
    if (model && !json_is_string(model))
        return FAIL_FIELD(request, "invalid_type", "model", error, "model must be a string");
    return !model || json_body_check_model(request, json_string_text(model), error);
}

bool json_body_parse(HttpRequest *request, JsonHandler read, bool may_be_empty, Error *error)
{
    Text text = text_skip_bom(request->response.body);
    json_error_t problem = {0};
    json_t *body = request->response.body.size || !may_be_empty
                       ? json_loadb(text.bytes, (size_t)text.size, JSON_ALLOW_NUL, &problem)
                       : json_object();
    line_drop_body(&request->response);
    if (!body)
        return FAIL_FIELD(request, "invalid_json", NULL, error, "the body is not valid JSON: %s, at byte %d",
                          problem.text, problem.position);
    bool ok = body_check(request, body, error) && read(request, body, error);
    json_decref(body);
    return ok;
}

static const char *path_of(HttpRequest *request, const char *parent, const char *key)
{
    return pool_format(&request->pool, "%s%s%.200s", parent ? parent : "", parent ? "." : "", key);
}

/* What a field takes, in words, if the value is of another type; else NULL. */
static const char *type_wanted(const json_t *value, FieldType type)
{
    double number = json_number_value(value);
    Text text = json_string_text(value);
    if (type == FIELD_INTEGER)
        return json_is_number(value) && number == floor(number) ? NULL : "a whole number";
    if (type == FIELD_REAL)
        return json_is_number(value) ? NULL : "a number";
    if (type == FIELD_BOOLEAN)
        return json_is_boolean(value) ? NULL : "true or false";
    return json_is_string(value) && text_of(text.bytes).size == text.size ? NULL : "a string without NUL";
}

/* For a value of the right type that has been refused. */
static const char *value_code(const json_t *value, const Field *field)
{
    bool is_whole = field->type == FIELD_INTEGER;
    if (json_is_number(value) && json_number_value(value) < field->min)
        return is_whole ? "integer_below_min_value" : "decimal_below_min_value";
    if (json_is_number(value) && json_number_value(value) > field->max)
        return is_whole ? "integer_above_max_value" : "decimal_above_max_value";
    return "invalid_value";
}

static bool value_read(HttpRequest *request, const char *path, json_t *value, const Field *field, void *target,
                       Error *error)
{
    const char *wanted = type_wanted(value, field->type);
    if (wanted)
        return FAIL_FIELD(request, "invalid_type", path, error, "%s must be %s%s", path, wanted,
                          json_is_string(value) && field->type != FIELD_CHOICE ? ", not a string" : "");
    Node *node = json_to_node(&request->pool, value, &(Node){0});
    node->key = path;
    return field_read(node, field, target, error) || request_set_error_details(request, value_code(value, field), path);
}

bool json_body_fill(HttpRequest *request, const char *parent, const json_t *object, const Field *fields, void *target,
                    Error *error)
{
    for (const Field *field = fields; field->key; field++) {
        json_t *value = json_member(object, field->key);
        if (value && field->type != FIELD_NODE &&
            !value_read(request, path_of(request, parent, field->key), value, field, target, error))
            return false;
    }
    return true;
}

bool json_body_fail_unknown(HttpRequest *request, const char *parent, const char *key, StringList known, Error *error)
{
    const char *path = path_of(request, parent, key);
    const char *closest = text_closest_match(key, known);
    const char *remedy = closest ? pool_format(&request->pool, "did you mean '%s'?", closest) : "leave it out";
    return FAIL_FIELD(request, "unknown_parameter", path, error, "unknown field '%s'; %s", path, remedy);
}

bool json_body_fail_unsupported(HttpRequest *request, const char *path, Error *error)
{
    return FAIL_FIELD(request, "unsupported_parameter", path, error,
                      "%s is not supported here, and would change the answer; leave it out", path);
}

static bool value_is_among(const json_t *value, const char *list)
{
    json_t *values = json_loads(list, 0, NULL);
    bool found = false;
    for (size_t i = 0; i < json_array_size(values); i++)
        found |= json_equal(value, json_array_get(values, i));
    json_decref(values);
    return found;
}

static bool key_check(HttpRequest *request, const char *key, const json_t *value, StringList known, Error *error)
{
    if (json_is_null(value) || string_list_contains(known, key))
        return true;
    for (int i = 0; i < COUNT_OF(lacking); i++)
        if (strcmp(key, lacking[i].key) == 0)
            return value_is_among(value, lacking[i].neutral) ||
                   json_body_fail_unsupported(request, lacking[i].key, error);
    return json_body_fail_unknown(request, NULL, key, known, error);
}

bool json_body_fill_strict(HttpRequest *request, json_t *body, const OptionGroup *groups, int group_count, Error *error)
{
    StringList known = {0};
    for (const OptionGroup *group = groups; group < groups + group_count; group++) {
        for (const Field *field = group->fields; field->key; field++)
            POOL_APPEND(&request->pool, known.items, known.count, field->key);
        if (!json_body_fill(request, NULL, body, group->fields, group->target, error))
            return false;
    }
    for (int i = 0; i < COUNT_OF(harmless); i++)
        POOL_APPEND(&request->pool, known.items, known.count, harmless[i]);
    const char *key = NULL;
    const json_t *value = NULL;
    json_object_foreach (body, key, value)
        if (!key_check(request, key, value, known, error))
            return false;
    return true;
}

bool json_body_fill_section(HttpRequest *request, const json_t *body, const char *key, const Field *fields,
                            void *target, Error *error)
{
    json_t *section = json_member(body, key);
    if (section && !json_is_object(section))
        return FAIL_FIELD(request, "invalid_type", key, error, "%s must be an object", key);
    StringList known = fields_keys(&request->pool, fields);
    const char *inner = NULL;
    const json_t *value = NULL;
    json_object_foreach (section, inner, value)
        if (!json_is_null(value) && !string_list_contains(known, inner))
            return json_body_fail_unknown(request, key, inner, known, error);
    return json_body_fill(request, key, section, fields, target, error);
}

bool json_body_token_ids(HttpRequest *request, const char *key, const json_t *list, Tokens *tokens, Error *error)
{
    int64_t vocabulary = request->server->inference.model.vocab_size;
    bool ok = json_is_array(list);
    tokens->count = (int64_t)json_array_size(list);
    tokens->ids = POOL_NEW(&request->pool, int32_t, tokens->count);
    for (int64_t i = 0; ok && i < tokens->count; i++) {
        const json_t *id = json_array_get(list, (size_t)i);
        ok = json_is_integer(id) && range_contains((Range){0, vocabulary}, json_integer_value(id));
        tokens->ids[i] = (int32_t)json_integer_value(id);
    }
    return ok || FAIL_FIELD(request, "invalid_value", key, error, "%s must list token ids from 0 to %lld", key,
                            (long long)vocabulary - 1);
}
