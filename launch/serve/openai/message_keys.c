#include "launch/serve/openai/message_keys.h"

#include <ctype.h>

#include "core/text.h"
#include "data/chat/messages.h"
#include "launch/serve/server.h"

/* A key that an object may have. A table ends with a row that has no name. */
typedef struct AllowedKey {
    const char *name;
    const struct AllowedKey *inner; /* the keys of its value, if that is an object or a list of objects */
} AllowedKey;

/* `detail`, `cache_control`, `index` and `annotations` are allowed because they change no response. */
static const AllowedKey image_keys[] = {{"url"}, {"path"}, {"detail"}, {0}};
static const AllowedKey content_part_keys[] = {
    {"type"}, {"text"}, {"image_url", image_keys}, {"image", image_keys}, {"url"}, {"path"}, {"cache_control"}, {0},
};
static const AllowedKey function_keys[] = {{"name"}, {"arguments"}, {0}};
static const AllowedKey tool_call_keys[] = {
    {"id"}, {"type"}, {"index"}, {"function", function_keys}, {"name"}, {"arguments"}, {0},
};
static const AllowedKey message_keys[] = {
    {"role"},
    {"content", content_part_keys},
    {"name"},
    {"tool_calls", tool_call_keys},
    {"function_call", function_keys},
    {"tool_call_id"},
    {"reasoning"},
    {"reasoning_content"},
    {"annotations"},
    {"cache_control"},
    {0},
};

typedef struct {
    HttpRequest *request;
    json_t *template_keys; /* a set of the keys that have been found in the template, so that none is sought twice */
    Error *error;
} KeyCheck;

/* Whether a template's source uses the key, as in message.key or message['key']. */
static bool source_reads_key(const char *source, const char *key)
{
    if (!key[0])
        return false;
    for (const char *match = strstr(source, key); match; match = strstr(match + 1, key)) {
        char next = match[strlen(key)];
        bool starts_key = match > source && strchr(".'\"", match[-1]);
        bool ends_key = !isalnum((unsigned char)next) && next != '_';
        if (starts_key && ends_key)
            return true;
    }
    return false;
}

static bool template_reads_key(const KeyCheck *check, const char *key)
{
    const ChatFormat *format = check->request->server->chat_format;
    if (json_object_get(check->template_keys, key))
        return true;
    if (!source_reads_key(format->default_template.source, key) &&
        !source_reads_key(format->tool_use_template.source, key))
        return false;
    json_object_set_new(check->template_keys, key, json_true());
    return true;
}

static bool key_reject(const KeyCheck *check, const char *path, const char *name, const AllowedKey *keys)
{
    StringList known = {0};
    for (const AllowedKey *key = keys; key->name; key++)
        POOL_APPEND(&check->request->pool, known.items, known.count, key->name);
    return json_body_fail_unknown(check->request, path, name, known, check->error);
}

static bool value_check(const KeyCheck *check, const char *path, json_t *value, const AllowedKey *keys);

static bool member_check(const KeyCheck *check, const char *path, const char *name, json_t *value,
                         const AllowedKey *keys)
{
    const AllowedKey *key = keys;
    while (key->name && strcmp(key->name, name) != 0)
        key++;
    if (!key->name)
        return json_is_null(value) || template_reads_key(check, name) || key_reject(check, path, name, keys);
    if (!key->inner)
        return true;
    Pool pool = {0};
    bool ok = value_check(check, pool_format(&pool, "%s.%s", path, name), value, key->inner);
    pool_free(&pool);
    return ok;
}

/* A tool's result may be any JSON, so only what calls itself a text or an image counts as a content part. */
static bool is_content_part(const json_t *value)
{
    const char *type = json_string_value(json_object_get(value, "type"));
    return type && (strcmp(type, "text") == 0 || strcmp(type, "image") == 0 || strcmp(type, "image_url") == 0);
}

/* Checks an object, or each item of a list. A value of the wrong type is left for messages_normalize to reject. */
static bool value_check(const KeyCheck *check, const char *path, json_t *value, const AllowedKey *keys)
{
    for (size_t i = 0; i < json_array_size(value); i++) {
        Pool pool = {0};
        bool ok = value_check(check, pool_format(&pool, "%s[%zu]", path, i), json_array_get(value, i), keys);
        pool_free(&pool);
        if (!ok)
            return false;
    }
    if (keys == content_part_keys && !is_content_part(value))
        return true;
    const char *name = NULL;
    json_t *member = NULL;
    json_object_foreach (value, name, member)
        if (!member_check(check, path, name, member, keys))
            return false;
    return true;
}

static bool template_kwargs_check(HttpRequest *request, const json_t *kwargs, Error *error)
{
    if (kwargs && !json_is_object(kwargs))
        return FAIL_FIELD(request, "invalid_type", "chat_template_kwargs", error,
                          "chat_template_kwargs must be an object");
    for (const char *const *key = chat_reserved_variables; *key; key++) {
        if (!json_member(kwargs, *key))
            continue;
        const char *path = pool_format(&request->pool, "chat_template_kwargs.%s", *key);
        return json_body_fail_unsupported(request, path, error);
    }
    return true;
}

bool message_keys_check(HttpRequest *request, const json_t *body, Error *error)
{
    KeyCheck check = {.request = request, .template_keys = json_own(&request->pool, json_object()), .error = error};
    return template_kwargs_check(request, json_member(body, "chat_template_kwargs"), error) &&
           value_check(&check, "messages", json_member(body, "messages"), message_keys);
}
