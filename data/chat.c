#include "data/chat.h"

#include "data/jinja/interpreter.h"
#include "data/jinja/json.h"
#include "data/jinja/parser.h"

struct ChatTemplate {
    const char *origin;
    const Syntax *body;
};

typedef struct {
    const char *source;
    ChatTemplate *compiled;
} Compiling;

typedef struct {
    const Syntax *body;
    const Chat *chat;
    Pool *pool;
    Text *text;
} Rendering;

static void template_compile(Jinja *jinja, void *task)
{
    const Compiling *compiling = task;
    compiling->compiled->body = template_parse(jinja, compiling->source);
}

bool chat_template_compile(Pool *pool, const char *source, const char *origin, const ChatTemplate **compiled,
                           Error *error)
{
    Compiling compiling = {source, POOL_NEW(pool, ChatTemplate, 1)};
    compiling.compiled->origin = pool_format(pool, "%s", origin);
    Jinja jinja = {.pool = pool, .origin = origin, .error = error, .most_steps = JINJA_MOST_STEPS};
    if (!jinja_try(&jinja, template_compile, &compiling))
        return false;
    *compiled = compiling.compiled;
    return true;
}

/* The names that transformers gives a template. */
static Value chat_names(Jinja *jinja, const Chat *chat)
{
    Value names = value_empty(VALUE_DICT);
    dict_set(jinja, &names, string_of("tools"), value_none());
    dict_set(jinja, &names, string_of("documents"), value_none());
    if (json_is_object(chat->special_tokens))
        dict_update(jinja, &names, value_from_json(jinja, chat->special_tokens));
    if (json_is_object(chat->variables))
        dict_update(jinja, &names, value_from_json(jinja, chat->variables));
    dict_set(jinja, &names, string_of("messages"), value_from_json(jinja, chat->messages));
    dict_set(jinja, &names, string_of("add_generation_prompt"), value_boolean(chat->add_generation_prompt));
    return names;
}

static void template_render(Jinja *jinja, void *task)
{
    const Rendering *rendering = task;
    Scope scope = {.names = chat_names(jinja, rendering->chat)};
    statement_run(jinja, &scope, rendering->body);
    Value output = output_capture(jinja, 0);
    *rendering->text = (Text){pool_text(rendering->pool, output.bytes, (size_t)output.size), output.size};
}

static bool chat_check(const Chat *chat, Error *error)
{
    if (!json_is_array(chat->messages))
        return FAIL_INPUT(error, "messages must be a list of objects with a role and content");
    for (size_t i = 0; i < json_array_size(chat->messages); i++)
        if (!json_is_object(json_array_get(chat->messages, i)))
            return FAIL_INPUT(error, "messages[%zu] must be an object with a role and content", i);
    if (chat->variables && !json_is_null(chat->variables) && !json_is_object(chat->variables))
        return FAIL_INPUT(error, "a chat template's variables must be an object of names and values");
    return true;
}

bool chat_render(Pool *pool, const ChatTemplate *compiled, const Chat *chat, Text *text, Error *error)
{
    if (!chat_check(chat, error))
        return false;
    Pool scratch = {0};
    Jinja jinja = {.pool = &scratch, .origin = compiled->origin, .error = error, .now = chat->now};
    jinja.most_steps = chat->most_steps ? chat->most_steps : JINJA_MOST_STEPS;
    bool ok = jinja_try(&jinja, template_render, &(Rendering){compiled->body, chat, pool, text});
    pool_free(&scratch);
    return ok;
}
