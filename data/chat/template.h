/* Chat templates: renders a conversation into the prompt text that a model was trained to read, as transformers'
 * apply_chat_template does. data/jinja is the interpreter. A template is untrusted, so its work is bounded;
 * docs/reference/chat-templates.md has the language and the limits. */
#pragma once

#include <jansson.h>
#include <time.h>

#include "core/io/file.h"
#include "data/jinja/origin.h"

typedef struct ChatTemplate ChatTemplate;

/* The arguments of apply_chat_template. */
typedef struct {
    json_t *messages; /* a list of objects, which the template sees as they are */
    bool add_generation_prompt;
    json_t *special_tokens; /* an object with bos_token, eos_token and so on, or NULL */
    json_t *variables;      /* chat_template_kwargs, as an object, or NULL; these override the special tokens */
    time_t now;             /* what strftime_now shows, in UTC */
    int64_t max_steps;      /* 0 for the default limit */
    json_t *tools;          /* a list, or NULL; it overrides `tools` among the variables */
} Chat;

/* A rendered conversation, with the origin of each of its bytes. The spans are in order and cover the text. */
typedef struct {
    Text text;
    const OriginSpan *spans;
    int64_t span_count;
} RenderedChat;

/* Returns the source of a built-in template, such as "chatml", or NULL. */
const char *chat_template_builtin(const char *name);

/* Parses a template. `template_name` is for error messages. The result keeps neither string, and lasts as long as the
 * pool. */
MUST_CHECK bool chat_template_compile(Pool *pool, const char *source, const char *template_name,
                                      const ChatTemplate **compiled, Error *error);

/* Returns whether it has {% generation %} tags, which define the loss mask. */
bool chat_template_has_generation(const ChatTemplate *compiled);

/* Renders a chat. Only the result is allocated from the pool. Threads may share a template and a chat, and need 2 MiB
 * of stack. Every failure is an input error. */
MUST_CHECK bool chat_render(Pool *pool, const ChatTemplate *compiled, const Chat *chat, Text *text, Error *error);

/* Does the same, and also tracks which message each byte comes from. */
MUST_CHECK bool chat_render_with_origins(Pool *pool, const ChatTemplate *compiled, const Chat *chat,
                                         RenderedChat *rendered, Error *error);
