/* Normalizes the roles, content, tool calls and tools of a conversation. */
#include "data/chat/messages.h"

#include "core/buffer.h"
#include "core/config/json.h"

const char *const chat_reserved_variables[] = {"messages", "add_generation_prompt", "continue_final_message",
                                               "chat_template", NULL};

typedef struct {
    Pool *pool;
    const ProbedTemplate *probed;
    bool has_images;
    size_t index; /* the current message's index */
    Error *error;
} MessageContext;

static bool string_is_blank(const json_t *string)
{
    return json_is_string(string) && text_has_only(json_string_text(string), WHITESPACE);
}

bool json_parse_embedded(Pool *pool, const char *name, json_t **value, Error *error)
{
    if (json_is_null(*value) || string_is_blank(*value))
        *value = NULL;
    if (!json_is_string(*value))
        return true;
    Text text = json_string_text(*value);
    json_error_t json_error;
    *value = json_loadb(text.bytes, (size_t)text.size, JSON_ALLOW_NUL | JSON_DECODE_ANY, &json_error);
    if (!*value)
        return FAIL_INPUT(error, "%s is a string that does not hold JSON: %s%s", name, json_error.text,
                          strstr(text.bytes, "{'") || strstr(text.bytes, "['")
                              ? "; it looks like Python's own notation, so write it with json.dumps"
                              : "");
    json_own(pool, *value);
    *value = json_is_null(*value) ? NULL : *value;
    return true;
}

/* Returns a new copy without the null members. Tables such as Parquet give every object all the keys that any has, with
 * null for those that it lacks. */
static json_t *object_without_nulls(json_t *object)
{
    json_t *copy = json_object();
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (object, key, value)
        if (!json_is_null(value))
            json_object_set(copy, key, value);
    return copy;
}

/* Returns whether the template has the word in quotes, as it must to handle a role or a content type of its own. */
static bool template_mentions(const MessageContext *context, const char *word)
{
    return word[0] && (strstr(context->probed->source, pool_format(context->pool, "'%s'", word)) ||
                       strstr(context->probed->source, pool_format(context->pool, "\"%s\"", word)));
}

ChatRole message_role(const json_t *message)
{
    ChatRole role = ROLE_SYSTEM;
    while (role < ROLE_OTHER &&
           !text_equal(json_string_text(json_object_get(message, "role")), text_of(role_names[role])))
        role++;
    return role;
}

typedef struct {
    const char *name;
    ChatRole role;
    bool may_be_distinct; /* some templates treat it as a role of its own */
} RoleAlias;

static const RoleAlias *alias_find(const json_t *message)
{
    static const RoleAlias aliases[] = {
        {"system", ROLE_SYSTEM},
        {"developer", ROLE_SYSTEM, true},
        {"user", ROLE_USER},
        {"human", ROLE_USER},
        {"assistant", ROLE_ASSISTANT},
        {"gpt", ROLE_ASSISTANT},
        {"chatgpt", ROLE_ASSISTANT},
        {"model", ROLE_ASSISTANT},
        {"bot", ROLE_ASSISTANT},
        {"ai", ROLE_ASSISTANT},
        {"tool", ROLE_TOOL},
        {"function", ROLE_TOOL},
        {"observation", ROLE_TOOL, true},
        {"ipython", ROLE_TOOL, true},
    };
    Text given = json_string_text(json_object_get(message, "role"));
    bool has_no_nul = strlen(given.bytes) == (size_t)given.size;
    for (int i = 0; has_no_nul && i < COUNT_OF(aliases); i++)
        if (strcasecmp(given.bytes, aliases[i].name) == 0)
            return &aliases[i];
    return NULL;
}

bool message_has_role(const json_t *message, ChatRole role)
{
    const RoleAlias *alias = alias_find(message);
    return alias && alias->role == role;
}

static bool role_normalize(const MessageContext *context, json_t *message)
{
    const RoleAlias *alias = alias_find(message);
    if (alias) {
        bool is_distinct = alias->may_be_distinct && template_mentions(context, alias->name);
        json_object_set_new(message, "role", json_string(is_distinct ? alias->name : role_names[alias->role]));
        return true;
    }
    Text given = json_string_text(json_object_get(message, "role"));
    bool is_word = strspn(given.bytes, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_") == (size_t)given.size;
    return (is_word && template_mentions(context, given.bytes)) ||
           FAIL_INPUT(
               context->error, "messages[%zu] has the unknown role %.80s; use system, user, assistant or tool",
               context->index,
               json_format(context->pool, json_object_get(message, "role"), JSON_ENCODE_ANY | JSON_ENSURE_ASCII));
}

/* Returns a new string that holds the value as Python's json.dumps writes it. */
static json_t *json_embed(Pool *pool, const json_t *value)
{
    return json_string(json_format(pool, value, JSON_ENCODE_ANY));
}

/* Gives the function's arguments the form that the template wants: an object, or its JSON in a string. A string that is
 * already there keeps its spelling. `path` names the arguments in errors. */
static bool arguments_normalize(const MessageContext *context, json_t *function, const char *path)
{
    json_t *given = json_object_get(function, "arguments");
    json_t *parsed = given;
    if (!json_parse_embedded(context->pool, path, &parsed, context->error))
        return false;
    if (parsed && !json_is_object(parsed))
        return FAIL_INPUT(context->error, "%s must be an object of names and values", path);
    bool wants_string = context->probed->requires_string_arguments;
    if (wants_string && parsed && json_is_string(given))
        return true;
    if (!parsed)
        parsed = json_own(context->pool, json_object());
    json_object_set_new(function, "arguments", wants_string ? json_embed(context->pool, parsed) : json_incref(parsed));
    return true;
}

/* Brings a tool call into OpenAI's form, {"type": "function", "function": {"name": ..., "arguments": ...}}. It changes
 * `call`, which is already a copy. */
static bool tool_call_normalize(const MessageContext *context, json_t *call, size_t index)
{
    if (!json_object_get(call, "function")) {
        json_t *name = json_object_get(call, "name");
        json_t *arguments = json_object_get(call, "arguments");
        json_object_set_new(call, "function", json_pack("{s:O*,s:O*}", "name", name, "arguments", arguments));
        json_object_del(call, "name");
        json_object_del(call, "arguments");
    }
    if (!json_object_get(call, "type"))
        json_object_set_new(call, "type", json_string("function"));
    json_t *function = object_without_nulls(json_object_get(call, "function"));
    json_object_set_new(call, "function", function);
    const char *path = pool_format(context->pool, "messages[%zu].tool_calls[%zu]", context->index, index);
    if (!json_string_length(json_object_get(function, "name")))
        return FAIL_INPUT(context->error, "%s must be an object with a function that has a name and arguments", path);
    return arguments_normalize(context, function, pool_format(context->pool, "%s.function.arguments", path));
}

/* Wraps a single object in a list. */
static json_t *list_of(Pool *pool, json_t *value)
{
    return json_is_object(value) ? json_own(pool, json_pack("[O]", value)) : value;
}

/* OpenAI's older `function_call` counts as one tool call, if the message has no others. */
static bool tool_calls_normalize(const MessageContext *context, json_t *message)
{
    json_t *given = json_object_get(message, "tool_calls");
    json_t *function_call = json_object_get(message, "function_call");
    const char *name = pool_format(context->pool, "messages[%zu].tool_calls", context->index);
    if (!json_parse_embedded(context->pool, name, &given, context->error) ||
        !json_parse_embedded(context->pool, name, &function_call, context->error))
        return false;
    given = list_of(context->pool, function_call && !json_array_size(given) ? function_call : given);
    if (given && !json_is_array(given))
        return FAIL_INPUT(context->error, "%s must be a list of calls", name);
    json_t *calls = json_own(context->pool, json_array());
    for (size_t i = 0; i < json_array_size(given); i++) {
        json_array_append_new(calls, object_without_nulls(json_array_get(given, i)));
        if (!tool_call_normalize(context, json_array_get(calls, i), i))
            return false;
    }
    json_object_del(message, "function_call");
    if (!json_array_size(calls)) {
        json_object_del(message, "tool_calls");
        return true;
    }
    json_object_set(message, "tool_calls", calls);
    return message_role(message) == ROLE_ASSISTANT ||
           FAIL_INPUT(context->error, "messages[%zu] has tool_calls, which only the assistant can make",
                      context->index);
}

static bool part_is(const json_t *part, const char *type)
{
    return text_equal(json_string_text(json_object_get(part, "type")), text_of(type));
}

static bool part_is_text(const json_t *part)
{
    return part_is(part, "text") && json_is_string(json_object_get(part, "text"));
}

/* A template that does not take parts gets their texts on a line each, as in vLLM. */
static bool parts_normalize(const MessageContext *context, json_t *message)
{
    const json_t *parts = json_object_get(message, "content");
    bool keeps_parts = context->has_images || context->probed->accepts_parts[message_role(message)];
    json_t *copies = json_own(context->pool, json_array());
    Buffer joined = {0};
    buffer_extend(&joined, 0);
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(parts); i++) {
        json_t *part = json_array_get(parts, i);
        part = json_is_string(part) ? json_pack("{s:s,s:O}", "type", "text", "text", part) : object_without_nulls(part);
        json_array_append_new(copies, part);
        bool is_known_thinking = keeps_parts && part_is(part, "thinking") && template_mentions(context, "thinking");
        ok = context->has_images || part_is_text(part) || is_known_thinking ||
             FAIL_INPUT(context->error, "messages[%zu].content must be a string or a list of parts of the type text",
                        context->index);
        buffer_append(&joined, text_of(i ? "\n" : ""));
        buffer_append(&joined, json_string_text(json_object_get(part, "text")));
    }
    json_object_set_new(message, "content",
                        keeps_parts ? json_incref(copies) : json_stringn(joined.bytes, (size_t)joined.size));
    free(joined.bytes);
    return ok;
}

/* Returns whether the content is a tool's result in JSON, and neither text nor parts. */
static bool content_is_json_result(const json_t *message, const json_t *content)
{
    const json_t *first = json_array_get(content, 0);
    ChatRole role = message_role(message);
    return (role == ROLE_TOOL || role == ROLE_OTHER) && content && !json_is_string(content) && !part_is_text(first) &&
           !part_is(first, "image") && !part_is(first, "image_url");
}

static bool content_normalize(const MessageContext *context, json_t *message)
{
    json_t *content = json_object_get(message, "content");
    bool has_calls = json_object_get(message, "tool_calls") != NULL;
    if (has_calls && context->probed->requires_null_content && (!content || string_is_blank(content)))
        return json_object_set_new(message, "content", json_null()) == 0;
    if (content_is_json_result(message, content)) {
        if (context->probed->accepts_json_results && (json_is_array(content) || json_is_object(content)))
            return true;
        content = json_own(context->pool, json_embed(context->pool, content));
    }
    if (json_is_array(content))
        return parts_normalize(context, message);
    if (content && !json_is_string(content))
        return FAIL_INPUT(context->error, "messages[%zu].content must be a string or a list of parts of the type text",
                          context->index);
    bool in_parts = !context->has_images && context->probed->requires_parts[message_role(message)];
    json_object_set_new(message, "content",
                        message_content_create(content ? json_incref(content) : json_string(""), in_parts));
    return true;
}

static bool tools_normalize(Pool *pool, Chat *chat, Error *error)
{
    json_t *given = chat->tools && !json_is_null(chat->tools) ? chat->tools : json_object_get(chat->variables, "tools");
    if (!json_parse_embedded(pool, "tools", &given, error))
        return false;
    given = list_of(pool, given);
    chat->tools = given ? json_own(pool, json_array()) : NULL;
    if (given && !json_is_array(given))
        return FAIL_INPUT(error, "tools must be a list of objects that each describe a function");
    for (size_t i = 0; i < json_array_size(given); i++) {
        json_t *tool = json_array_get(given, i);
        if (!json_parse_embedded(pool, pool_format(pool, "tools[%zu]", i), &tool, error))
            return false;
        if (!json_is_object(tool))
            return FAIL_INPUT(error, "tools[%zu] must be an object that describes a function", i);
        json_array_append(chat->tools, tool);
    }
    return true;
}

bool messages_normalize(Pool *pool, const ChatFormat *format, bool has_images, Chat *chat, Error *error)
{
    if (!json_is_array(chat->messages))
        return FAIL_INPUT(error, "messages must be a list of objects with a role and content");
    if (!tools_normalize(pool, chat, error))
        return false;
    MessageContext context = {
        .pool = pool, .probed = chat_format_select(format, chat), .has_images = has_images, .error = error};
    json_t *copies = json_own(pool, json_array());
    for (; context.index < json_array_size(chat->messages); context.index++) {
        json_t *message = object_without_nulls(json_array_get(chat->messages, context.index));
        json_array_append_new(copies, message);
        if (!json_is_string(json_object_get(message, "role")))
            return FAIL_INPUT(error, "messages[%zu] must be an object with a role and content", context.index);
        if (!role_normalize(&context, message) || !tool_calls_normalize(&context, message) ||
            !content_normalize(&context, message))
            return false;
    }
    chat->messages = copies;
    return true;
}
