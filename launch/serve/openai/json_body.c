#include "launch/serve/openai/json_body.h"

#include <math.h>

#include "core/text.h"
#include "launch/serve/http/request_body.h"
#include "launch/serve/server.h"

/* Every route accepts these fields of OpenAI's and vLLM's APIs, since they change no response. */
static const char *const harmless_fields[] = {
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

/* These fields ask for features that the server lacks. They are accepted only with a value that turns the feature off.
 */
static const struct {
    const char *key;
    const char *off_values; /* a JSON list */
} unsupported_fields[] = {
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
    if (!json_is_array(value) && !json_is_object(value))
        return true;
    if (levels <= 0)
        return false;
    const char *key = NULL;
    size_t index = 0;
    json_t *child = NULL;
    json_array_foreach (value, index, child)
        if (!depth_fits(child, levels - 1))
            return false;
    json_object_foreach (value, key, child)
        if (!depth_fits(child, levels - 1))
            return false;
    return true;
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

bool json_body_parse(HttpRequest *request, bool allows_empty, json_t **body, Error *error)
{
    Text text = text_skip_bom(request->body.text);
    json_error_t problem = {0};
    if (allows_empty && !request->body.text.size)
        *body = json_object();
    else
        *body = json_loadb(text.bytes, (size_t)text.size, JSON_ALLOW_NUL, &problem);
    request_body_free(request);
    if (!*body)
        return FAIL_FIELD(request, "invalid_json", NULL, error, "the body is not valid JSON: %s, at byte %d",
                          problem.text, problem.position);
    return body_check(request, *body, error);
}

static const char *field_path(HttpRequest *request, const char *parent, const char *key)
{
    if (parent)
        return pool_format(&request->pool, "%s.%.200s", parent, key);
    return pool_format(&request->pool, "%.200s", key);
}

/* Returns NULL if the value has the field's type, and otherwise that type in words. */
static const char *type_mismatch(const json_t *value, FieldType type)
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

/* Returns OpenAI's code for a value that has the right type, and was rejected all the same. */
static const char *range_error_code(const json_t *value, const Field *field)
{
    bool is_integer = field->type == FIELD_INTEGER;
    if (json_is_number(value) && json_number_value(value) < field->min)
        return is_integer ? "integer_below_min_value" : "decimal_below_min_value";
    if (json_is_number(value) && json_number_value(value) > field->max)
        return is_integer ? "integer_above_max_value" : "decimal_above_max_value";
    return "invalid_value";
}

static bool value_read(HttpRequest *request, const char *path, json_t *value, const Field *field, void *target,
                       Error *error)
{
    const char *expected = type_mismatch(value, field->type);
    if (expected)
        return FAIL_FIELD(request, "invalid_type", path, error, "%s must be %s%s", path, expected,
                          json_is_string(value) && field->type != FIELD_CHOICE ? ", not a string" : "");
    Node *node = json_to_node(&request->pool, value, &(Node){0});
    node->key = path;
    if (!field_read(node, field, target, error))
        return request_set_error_details(request, range_error_code(value, field), path);
    return true;
}

bool json_body_fill(HttpRequest *request, const char *parent, const json_t *object, const Field *fields, void *target,
                    Error *error)
{
    for (const Field *field = fields; field->key; field++) {
        json_t *value = json_member(object, field->key);
        if (!value || field->type == FIELD_NODE)
            continue;
        if (!value_read(request, field_path(request, parent, field->key), value, field, target, error))
            return false;
    }
    return true;
}

bool json_body_fail_unknown(HttpRequest *request, const char *parent, const char *key, StringList known, Error *error)
{
    const char *path = field_path(request, parent, key);
    const char *closest = text_closest_match(key, known);
    const char *remedy = closest ? pool_format(&request->pool, "did you mean '%s'?", closest) : "leave it out";
    return FAIL_FIELD(request, "unknown_parameter", path, error, "unknown field '%s'; %s", path, remedy);
}

bool json_body_fail_unsupported(HttpRequest *request, const char *path, Error *error)
{
    return FAIL_FIELD(request, "unsupported_parameter", path, error,
                      "%s is not supported here, and would change the answer; leave it out", path);
}

static bool value_is_listed(const json_t *value, const char *json_list)
{
    json_t *values = json_loads(json_list, 0, NULL);
    bool found = false;
    for (size_t i = 0; !found && i < json_array_size(values); i++)
        found = json_equal(value, json_array_get(values, i));
    json_decref(values);
    return found;
}

static bool key_check(HttpRequest *request, const char *key, const json_t *value, StringList known, Error *error)
{
    if (json_is_null(value) || string_list_contains(known, key))
        return true;
    for (int i = 0; i < COUNT_OF(unsupported_fields); i++) {
        if (strcmp(key, unsupported_fields[i].key) != 0)
            continue;
        return value_is_listed(value, unsupported_fields[i].off_values) ||
               json_body_fail_unsupported(request, unsupported_fields[i].key, error);
    }
    return json_body_fail_unknown(request, NULL, key, known, error);
}

bool json_body_fill_strict(HttpRequest *request, json_t *body, const OptionGroup *groups, int group_count, Error *error)
{
    StringList known = {0};
    for (int i = 0; i < group_count; i++) {
        for (const Field *field = groups[i].fields; field->key; field++)
            POOL_APPEND(&request->pool, known.items, known.count, field->key);
        if (!json_body_fill(request, NULL, body, groups[i].fields, groups[i].target, error))
            return false;
    }
    for (int i = 0; i < COUNT_OF(harmless_fields); i++)
        POOL_APPEND(&request->pool, known.items, known.count, harmless_fields[i]);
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
    const char *inner_key = NULL;
    const json_t *value = NULL;
    json_object_foreach (section, inner_key, value)
        if (!json_is_null(value) && !string_list_contains(known, inner_key))
            return json_body_fail_unknown(request, key, inner_key, known, error);
    return json_body_fill(request, key, section, fields, target, error);
}

bool json_body_token_ids(HttpRequest *request, const char *key, const json_t *list, Tokens *tokens, Error *error)
{
    int64_t vocab_size = request->server->inference.model.vocab_size;
    bool ok = json_is_array(list);
    tokens->count = (int64_t)json_array_size(list);
    tokens->ids = POOL_NEW(&request->pool, int32_t, tokens->count);
    for (int64_t i = 0; ok && i < tokens->count; i++) {
        const json_t *id = json_array_get(list, (size_t)i);
        ok = json_is_integer(id) && range_contains((Range){0, vocab_size}, json_integer_value(id));
        tokens->ids[i] = (int32_t)json_integer_value(id);
    }
    if (!ok)
        return FAIL_FIELD(request, "invalid_value", key, error, "%s must list token ids from 0 to %lld", key,
                          (long long)vocab_size - 1);
    return true;
}
