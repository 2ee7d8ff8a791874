/* Chat templates: a conversation becomes the text that a model was trained to read. A template is untrusted, so its
 * work is bounded; docs/chat.md has the language and the limits. */
#pragma once

#include <jansson.h>
#include <time.h>

#include "core/file.h"

typedef struct ChatTemplate ChatTemplate;

typedef struct {
    json_t *messages; /* a list of objects, which the template sees as they are */
    bool add_generation_prompt;
    json_t *special_tokens; /* an object with bos_token, eos_token and so on, or NULL */
    json_t *variables;      /* an object with tools and the template's own switches, or NULL; these override tokens */
    time_t now;             /* what strftime_now shows, in UTC */
    int64_t most_steps;     /* 0 for the usual limit */
} Chat;

/* `origin` names the template in messages. The result keeps neither string, and lasts as long as the pool. */
MUST_CHECK bool chat_template_compile(Pool *pool, const char *source, const char *origin, const ChatTemplate **compiled,
                                      Error *error);

/* Only `text` is taken from the pool. Threads may share a template and a chat, and need 2 MiB of stack. Every failure
 * is bad input. */
MUST_CHECK bool chat_render(Pool *pool, const ChatTemplate *compiled, const Chat *chat, Text *text, Error *error);
