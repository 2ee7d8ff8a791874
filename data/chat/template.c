/* Compiles and renders chat templates with the Jinja interpreter, and holds the built-in ones. */
#include "data/chat/template.h"

#include "data/jinja/parser/parser.h"
#include "data/jinja/runtime/interpreter.h"
#include "data/jinja/runtime/provenance.h"
#include "data/jinja/values/json.h"

struct ChatTemplate {
    const char *template_name;
    const AstNode *body;
    bool has_generation;
};

typedef struct {
    const char *source;
    ChatTemplate *compiled;
} CompileTask;

typedef struct {
    const AstNode *body;
    const Chat *chat;
    Pool *pool;
    RenderedChat *rendered;
} RenderTask;

/* OpenAI's ChatML, with tools and tool calls in the tags of Hermes and Qwen, and reasoning in <think>. This text is
 * part of a run's identity, so it must not change. */
static const char chatml[] =
    "{% set opens_with_system = messages and messages[0].role == 'system' %}\n"
    "{% if tools %}\n"
    "{{- '<|im_start|>system\\n' + (messages[0].content + '\\n\\n' if opens_with_system else '') + '<tools>\\n' }}\n"
    "{%- for tool in tools %}{{ tool | tojson + '\\n' }}{% endfor %}\n"
    "{{- '</tools><|im_end|>\\n' }}\n"
    "{%- endif %}\n"
    "{% for message in (messages[1:] if tools and opens_with_system else messages) %}\n"
    "{{- '<|im_start|>' + message.role + '\\n' }}\n"
    "{%- set reasoning = message.reasoning_content or message.reasoning or message.thinking %}\n"
    "{%- if reasoning %}{{ '<think>\\n' + reasoning + '\\n</think>\\n\\n' }}{% endif %}\n"
    "{{- message.content or '' }}\n"
    "{%- for call in message.tool_calls or [] %}\n"
    "{{- ('\\n' if message.content or not loop.first else '') + '<tool_call>\\n' }}\n"
    "{{- {'name': call.function.name, 'arguments': call.function.arguments} | tojson + '\\n</tool_call>' }}\n"
    "{%- endfor %}\n"
    "{{- '<|im_end|>\\n' }}\n"
    "{%- endfor %}\n"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}\n";

const char *chat_template_builtin(const char *name)
{
    return strcmp(name, "chatml") == 0 ? chatml : NULL;
}

static void template_compile(Jinja *jinja, void *context)
{
    const CompileTask *task = context;
    task->compiled->body = template_parse(jinja, task->source);
    task->compiled->has_generation = jinja->has_generation;
}

bool chat_template_compile(Pool *pool, const char *source, const char *template_name, const ChatTemplate **compiled,
                           Error *error)
{
    CompileTask task = {source, POOL_NEW(pool, ChatTemplate, 1)};
    task.compiled->template_name = pool_format(pool, "%s", template_name);
    Jinja jinja = {.pool = pool, .template_name = template_name, .error = error, .max_steps = JINJA_MAX_STEPS};
    if (!jinja_try(&jinja, template_compile, &task))
        return false;
    *compiled = task.compiled;
    return true;
}

bool chat_template_has_generation(const ChatTemplate *compiled)
{
    return compiled->has_generation;
}

/* Returns the variables that transformers gives a template. */
static Value template_variables(Jinja *jinja, const Chat *chat)
{
    Value variables = value_empty(VALUE_DICT);
    const OriginRun *other = runs_of_origin(jinja, (TextOrigin){ORIGIN_OTHER});
    dict_set(jinja, &variables, string_of("tools"), value_none());
    dict_set(jinja, &variables, string_of("documents"), value_none());
    if (json_is_object(chat->special_tokens))
        dict_update(jinja, &variables, value_from_json(jinja, chat->special_tokens, NULL));
    if (json_is_object(chat->variables))
        dict_update(jinja, &variables, value_from_json(jinja, chat->variables, other));
    if (chat->tools)
        dict_set(jinja, &variables, string_of("tools"), value_from_json(jinja, chat->tools, other));
    dict_set(jinja, &variables, string_of("messages"),
             value_from_json(jinja, chat->messages, runs_of_origin(jinja, (TextOrigin){ORIGIN_TEMPLATE})));
    dict_set(jinja, &variables, string_of("add_generation_prompt"), value_boolean(chat->add_generation_prompt));
    return variables;
}

static void template_render(Jinja *jinja, void *context)
{
    const RenderTask *task = context;
    JinjaScope scope = {.names = template_variables(jinja, task->chat)};
    statement_execute(jinja, &scope, task->body);
    Text text = {pool_strndup(task->pool, jinja->output.bytes, (size_t)jinja->output.size), jinja->output.size};
    OriginSpan *spans = POOL_NEW(task->pool, OriginSpan, jinja->span_count);
    if (jinja->span_count)
        memcpy(spans, jinja->spans, (size_t)jinja->span_count * sizeof *spans);
    *task->rendered = (RenderedChat){text, spans, jinja->span_count};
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

static bool render_task_run(RenderTask task, const char *template_name, bool tracks_origins, Error *error)
{
    const Chat *chat = task.chat;
    if (!chat_check(chat, error))
        return false;
    Pool scratch = {0};
    Jinja jinja = {.pool = &scratch,
                   .template_name = template_name,
                   .error = error,
                   .now = chat->now,
                   .tracks_origins = tracks_origins};
    jinja.max_steps = chat->max_steps ? chat->max_steps : JINJA_MAX_STEPS;
    bool ok = jinja_try(&jinja, template_render, &task);
    pool_free(&scratch);
    return ok;
}

bool chat_render(Pool *pool, const ChatTemplate *compiled, const Chat *chat, Text *text, Error *error)
{
    RenderedChat rendered = {0};
    bool ok = render_task_run((RenderTask){.body = compiled->body, .chat = chat, .pool = pool, .rendered = &rendered},
                              compiled->template_name, false, error);
    *text = rendered.text;
    return ok;
}

bool chat_render_with_origins(Pool *pool, const ChatTemplate *compiled, const Chat *chat, RenderedChat *rendered,
                              Error *error)
{
    return render_task_run((RenderTask){.body = compiled->body, .chat = chat, .pool = pool, .rendered = rendered},
                           compiled->template_name, true, error);
}
