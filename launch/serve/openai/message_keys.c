#include "launch/serve/openai/message_keys.h"

#include <ctype.h>

#include "core/config/json.h"
#include "core/text.h"
#include "data/chat/messages.h"
#include "launch/serve/server.h"

/* A key of an object. `inner` has those of its value, if that is an object or a list of them. A table ends with a row
 * that has no name. */
typedef struct Key {
    const char *name;
    const struct Key *inner;
} Key;

/* `detail`, `cache_control`, `index` and `annotations` change no answer. */
static const Key image_keys[] = {{"url"}, {"path"}, {"detail"}, {0}};
static const Key part_keys[] = {
    {"type"}, {"text"}, {"image_url", image_keys}, {"image", image_keys}, {"url"}, {"path"}, {"cache_control"}, {0},
};
static const Key function_keys[] = {{"name"}, {"arguments"}, {0}};
static const Key call_keys[] = {{"id"}, {"type"}, {"index"}, {"function", function_keys}, {"name"}, {"arguments"}, {0}};
static const Key message_keys[] = {
    {"role"},
    {"content", part_keys},
    {"name"},
    {"tool_calls", call_keys},
    {"function_call", function_keys},
    {"tool_call_id"},
    {"reasoning"},
    {"reasoning_content"},
    {"annotations"},
    {"cache_control"},
    {0},
};

typedef struct {
    HttpRequest *call;
    json_t *own_keys; /* that the template has been found to read */
    Error *error;
} KeyCheck;

/* As in message.key or message['key']. */
static bool source_reads(const char *source, const char *key)
{
    for (const char *at = source; key[0] && (at = strstr(at, key)); at++) {
        char next = at[strlen(key)];
        if (at > source && strchr(".'\"", at[-1]) && !isalnum((unsigned char)next) && next != '_')
            return true;
    }
    return false;
}

static bool template_reads(const KeyCheck *check, const char *key)
{
    const ChatFormat *format = check->call->server->chat_format;
    if (!json_object_get(check->own_keys, key) &&
        (source_reads(format->default_template.source, key) || source_reads(format->tool_use_template.source, key)))
        json_object_set_new(check->own_keys, key, json_true());
    return json_object_get(check->own_keys, key) != NULL;
}

static bool key_refuse(const KeyCheck *check, const char *path, const char *key, const Key *keys)
{
    StringList known = {0};
    for (; keys->name; keys++)
        POOL_APPEND(&check->call->pool, known.items, known.count, keys->name);
    return json_body_fail_unknown(check->call, path, key, known, check->error);
}

static bool value_check(const KeyCheck *check, const char *path, json_t *value, const Key *keys);

static bool member_check(const KeyCheck *check, const char *path, const char *name, json_t *value, const Key *keys)
{
    const Key *key = keys;
    while (key->name && strcmp(key->name, name) != 0)
        key++;
    if (!key->name)
        return json_is_null(value) || template_reads(check, name) || key_refuse(check, path, name, keys);
    Pool pool = {0};
    bool ok = !key->inner || value_check(check, pool_format(&pool, "%s.%s", path, name), value, key->inner);
    pool_free(&pool);
    return ok;
}

/* A tool's result may be any JSON, so only what calls itself a text or an image counts as a part. */
static bool is_foreign(const json_t *value, const Key *keys)
{
    static const char *const types[] = {"text", "image", "image_url"};
    const char *type = json_string_value(json_object_get(value, "type"));
    return keys == part_keys &&
           !(type && string_list_contains((StringList){(const char **)types, COUNT_OF(types)}, type));
}

/* A value of the wrong type is left for messages_normalize to refuse. */
static bool value_check(const KeyCheck *check, const char *path, json_t *value, const Key *keys)
{
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(value); i++) {
        Pool pool = {0};
        ok = value_check(check, pool_format(&pool, "%s[%zu]", path, i), json_array_get(value, i), keys);
        pool_free(&pool);
    }
    const char *name = NULL;
    json_t *member = NULL;
    json_object_foreach (value, name, member)
        ok = ok && (is_foreign(value, keys) || member_check(check, path, name, member, keys));
    return ok;
}

static bool variables_check(HttpRequest *request, const json_t *variables, Error *error)
{
    if (variables && !json_is_object(variables))
        return FAIL_FIELD(request, "invalid_type", "chat_template_kwargs", error,
                          "chat_template_kwargs must be an object");
    for (const char *const *key = chat_reserved_variables; *key; key++)
        if (json_member(variables, *key))
            return json_body_fail_unsupported(request, pool_format(&request->pool, "chat_template_kwargs.%s", *key),
                                              error);
    return true;
}

bool message_keys_check(HttpRequest *request, const json_t *body, Error *error)
{
    KeyCheck check = {request, json_own(&request->pool, json_object()), error};
    return variables_check(request, json_member(body, "chat_template_kwargs"), error) &&
           value_check(&check, "messages", json_member(body, "messages"), message_keys);
}
