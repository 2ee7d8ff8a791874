/* Chat templates: a conversation becomes the text that a model was trained to read. A template is untrusted, so its
 * work is bounded; docs/chat.md has the language and the limits. */
#pragma once

#include <jansson.h>
#include <time.h>

#include "core/io/file.h"
#include "data/jinja/origin.h"

typedef struct ChatTemplate ChatTemplate;

typedef struct {
    json_t *messages; /* a list of objects, which the template sees as they are */
    bool add_generation_prompt;
    json_t *special_tokens; /* an object with bos_token, eos_token and so on, or NULL */
    json_t *variables;      /* an object with tools and the template's own switches, or NULL; these override tokens */
    time_t now;             /* what strftime_now shows, in UTC */
    int64_t max_steps;      /* 0 for the usual limit */
    json_t *tools;          /* a list, or NULL; it overrides the variable */
} Chat;

/* A rendering, and the origins of all its bytes in order. */
typedef struct {
    Text text;
    const OriginSpan *spans;
    int64_t span_count;
} RenderedChat;

/* The source of a template that MINX has under a name, such as "chatml"; or NULL. */
const char *chat_template_builtin(const char *name);

/* `origin` names the template in messages. The result keeps neither string, and lasts as long as the pool. */
MUST_CHECK bool chat_template_compile(Pool *pool, const char *source, const char *origin, const ChatTemplate **compiled,
                                      Error *error);

/* Whether it has {% generation %} tags, which say what counts in the loss. */
bool chat_template_has_generation(const ChatTemplate *compiled);

/* Only `text` is taken from the pool. Threads may share a template and a chat, and need 2 MiB of stack. Every failure
 * is bad input. */
MUST_CHECK bool chat_render(Pool *pool, const ChatTemplate *compiled, const Chat *chat, Text *text, Error *error);
MUST_CHECK bool chat_render_with_origins(Pool *pool, const ChatTemplate *compiled, const Chat *chat,
                                         RenderedChat *rendered, Error *error);
