/* A tokenizer's chat templates, and the form of messages that each expects. Templates declare nothing, so that is found
 * by probing: rendering a few short sample conversations. An open format never changes, and threads may share it. */
#pragma once

#include "data/chat/template.h"
#include "data/tokenizers/tokenizer.h"

typedef enum {
    ROLE_SYSTEM,
    ROLE_USER,
    ROLE_ASSISTANT,
    ROLE_TOOL,
    ROLE_OTHER, /* a role that only this template knows */
    ROLE_COUNT,
} ChatRole;

extern const char *const role_names[ROLE_OTHER];

/* One chat template, with what probing found out about it. */
typedef struct {
    const Tokenizer *tokenizer;
    const char *source;
    const ChatTemplate *compiled;
    bool requires_tools;             /* it loops over the tools even if there are none */
    bool accepts_parts[ROLE_COUNT];  /* this role's content may be a list of parts */
    bool requires_parts[ROLE_COUNT]; /* it must be one */
    bool accepts_json_results;       /* a tool's content may be any JSON value */
    bool requires_string_arguments;  /* a tool call's arguments must be JSON in a string */
    bool requires_null_content;      /* a message with only tool calls must have null as its content */
    Text assistant_suffix;           /* what it writes after the assistant's last words */
    Range end_of_turn;               /* the bytes of the end-of-turn token in that suffix; empty if it has none */
} ProbedTemplate;

typedef struct {
    ProbedTemplate default_template, tool_use_template;
} ChatFormat;

/* Compiles and probes the tokenizer's templates. `name` is for error messages. */
MUST_CHECK bool chat_format_open(Pool *pool, const Tokenizer *tokenizer, const char *name, ChatFormat *format,
                                 Error *error);

/* As in transformers, a conversation with tools takes the template named tool_use, if there is one. */
const ProbedTemplate *chat_format_select(const ChatFormat *format, const Chat *chat);

/* Renders with the tokenizer's special tokens. */
MUST_CHECK bool probed_template_render(Pool *pool, const ProbedTemplate *probed, Chat chat, RenderedChat *rendered,
                                       Error *error);

/* Renders a sample conversation with one letter for each message: s, u, a and t for the roles, and c for a tool call.
 * If the template demands a system message, it gets one. Returns the messages, or NULL if the template refuses them. */
json_t *probed_template_render_sample(Pool *pool, const ProbedTemplate *probed, const char *letters,
                                      RenderedChat *rendered);

/* Returns a message's content for one string, whose reference it steals: the string itself, or a list of one part. */
json_t *message_content_create(json_t *text, bool in_parts);
