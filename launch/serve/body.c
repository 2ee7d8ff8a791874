#include "launch/serve/body.h"

#include <math.h>

#include "core/json.h"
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

bool body_check_model(Call *call, Text name, Error *error)
{
    const char *served = call->server->inference.name;
    if (text_equal(name, text_of(served)))
        return true;
    call->refusal = MHD_HTTP_NOT_FOUND;
    return FAIL_FIELD(call, "model_not_found", "model", error, "there is no model '%.200s' here; ask for '%s'",
                      name.bytes, served);
}

static bool body_check(Call *call, json_t *body, Error *error)
{
    const json_t *model = member_get(body, "model");
    if (!json_is_object(body))
        return FAIL_FIELD(call, "invalid_type", NULL, error, "the body must be a JSON object");
    if (!depth_fits(body, DOCUMENT_MOST_DEPTH))
        return FAIL_INPUT(error, "the body nests more than %d levels deep", DOCUMENT_MOST_DEPTH);
    if (model && !json_is_string(model))
        return FAIL_FIELD(call, "invalid_type", "model", error, "model must be a string");
    return !model || body_check_model(call, string_text(model), error);
}

bool body_read(Call *call, BodyReader read, bool may_be_empty, Error *error)
{
    Text text = text_unmarked(call->line.body);
    json_error_t problem = {0};
    json_t *body = call->line.body.size || !may_be_empty
                       ? json_loadb(text.bytes, (size_t)text.size, JSON_ALLOW_NUL, &problem)
                       : json_object();
    line_drop_body(&call->line);
    if (!body)
        return FAIL_FIELD(call, "invalid_json", NULL, error, "the body is not valid JSON: %s, at byte %d", problem.text,
                          problem.position);
    bool ok = body_check(call, body, error) && read(call, body, error);
    json_decref(body);
    return ok;
}

static const char *path_of(Call *call, const char *parent, const char *key)
{
    return pool_format(&call->pool, "%s%s%.200s", parent ? parent : "", parent ? "." : "", key);
}

/* What a field takes, in words, if the value is of another type; else NULL. */
static const char *type_wanted(const json_t *value, FieldType type)
{
    double number = json_number_value(value);
    Text text = string_text(value);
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
    if (json_is_number(value) && json_number_value(value) < field->least)
        return is_whole ? "integer_below_min_value" : "decimal_below_min_value";
    if (json_is_number(value) && json_number_value(value) > field->most)
        return is_whole ? "integer_above_max_value" : "decimal_above_max_value";
    return "invalid_value";
}

static bool value_read(Call *call, const char *path, json_t *value, const Field *field, void *target, Error *error)
{
    const char *wanted = type_wanted(value, field->type);
    if (wanted)
        return FAIL_FIELD(call, "invalid_type", path, error, "%s must be %s%s", path, wanted,
                          json_is_string(value) && field->type != FIELD_CHOICE ? ", not a string" : "");
    Node *node = json_to_node(&call->pool, value, &(Node){0});
    node->key = path;
    return field_read(node, field, target, error) || call_blame(call, value_code(value, field), path);
}

bool body_fill(Call *call, const char *parent, const json_t *object, const Field *fields, void *target, Error *error)
{
    for (const Field *field = fields; field->key; field++) {
        json_t *value = member_get(object, field->key);
        if (value && field->type != FIELD_NODE &&
            !value_read(call, path_of(call, parent, field->key), value, field, target, error))
            return false;
    }
    return true;
}

bool body_refuse_unknown(Call *call, const char *parent, const char *key, Names known, Error *error)
{
    const char *path = path_of(call, parent, key);
    const char *closest = text_closest(key, known);
    const char *remedy = closest ? pool_format(&call->pool, "did you mean '%s'?", closest) : "leave it out";
    return FAIL_FIELD(call, "unknown_parameter", path, error, "unknown field '%s'; %s", path, remedy);
}

bool body_refuse_unsupported(Call *call, const char *path, Error *error)
{
    return FAIL_FIELD(call, "unsupported_parameter", path, error,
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

static bool key_check(Call *call, const char *key, const json_t *value, Names known, Error *error)
{
    if (json_is_null(value) || names_hold(known, key))
        return true;
    for (int i = 0; i < COUNT_OF(lacking); i++)
        if (strcmp(key, lacking[i].key) == 0)
            return value_is_among(value, lacking[i].neutral) || body_refuse_unsupported(call, lacking[i].key, error);
    return body_refuse_unknown(call, NULL, key, known, error);
}

bool body_fill_strictly(Call *call, json_t *body, const OptionGroup *groups, int group_count, Error *error)
{
    Names known = {0};
    for (const OptionGroup *group = groups; group < groups + group_count; group++) {
        for (const Field *field = group->fields; field->key; field++)
            POOL_APPEND(&call->pool, known.items, known.count, field->key);
        if (!body_fill(call, NULL, body, group->fields, group->target, error))
            return false;
    }
    for (int i = 0; i < COUNT_OF(harmless); i++)
        POOL_APPEND(&call->pool, known.items, known.count, harmless[i]);
    const char *key = NULL;
    const json_t *value = NULL;
    json_object_foreach (body, key, value)
        if (!key_check(call, key, value, known, error))
            return false;
    return true;
}

bool body_fill_section(Call *call, const json_t *body, const char *key, const Field *fields, void *target, Error *error)
{
    json_t *section = member_get(body, key);
    if (section && !json_is_object(section))
        return FAIL_FIELD(call, "invalid_type", key, error, "%s must be an object", key);
    Names known = fields_keys(&call->pool, fields);
    const char *inner = NULL;
    const json_t *value = NULL;
    json_object_foreach (section, inner, value)
        if (!json_is_null(value) && !names_hold(known, inner))
            return body_refuse_unknown(call, key, inner, known, error);
    return body_fill(call, key, section, fields, target, error);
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
    return ok || FAIL_FIELD(call, "invalid_value", key, error, "%s must list token ids from 0 to %lld", key,
                            (long long)vocabulary - 1);
}
