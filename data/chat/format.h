/* A tokenizer's chat templates, and what each expects. Templates declare nothing, so that is learned by rendering a few
 * short conversations. An open format never changes, and threads may share it. */
#pragma once

#include "data/chat/template.h"
#include "data/tokenizers/tokenizer.h"

typedef enum {
    ROLE_SYSTEM,
    ROLE_USER,
    ROLE_ASSISTANT,
    ROLE_TOOL,
    ROLE_OTHER, /* one of the template's own */
    ROLE_COUNT,
} ChatRole;

extern const char *const role_names[ROLE_OTHER];

/* One template. */
typedef struct {
    const Tokenizer *tokenizer;
    const char *source;
    const ChatTemplate *compiled;
    bool requires_tools;            /* it loops over them even if there are none */
    bool accepts_parts[ROLE_COUNT]; /* as content, in a list */
    bool requires_parts[ROLE_COUNT];
    bool accepts_json_results;      /* a tool's content may be any JSON value */
    bool requires_string_arguments; /* those of a call, as JSON in a string */
    bool requires_null_content;     /* beside a call */
    Text assistant_suffix;          /* what it writes after the assistant's last words */
    Range end_of_turn;              /* the special token in there that ends the turn, if any */
} ProbedTemplate;

typedef struct {
    ProbedTemplate default_template, tool_use_template;
} ChatFormat;

/* `origin` names the templates in errors. */
MUST_CHECK bool chat_format_open(Pool *pool, const Tokenizer *tokenizer, const char *origin, ChatFormat *format,
                                 Error *error);

/* As in transformers, a conversation with tools takes the template named tool_use, if there is one. */
const ProbedTemplate *chat_format_select(const ChatFormat *format, const Chat *chat);

/* Renders with the tokenizer's special tokens. */
MUST_CHECK bool probed_template_render(Pool *pool, const ProbedTemplate *probed, Chat chat, RenderedChat *rendered,
                                       Error *error);

/* Renders a made-up conversation with a letter for each message: s, u, a and t for the roles, and c for a call. If the
 * template demands a system message, it gets one. Returns the messages, or NULL if the template refuses them. */
json_t *probed_template_render_sample(Pool *pool, const ProbedTemplate *probed, const char *letters,
                                      RenderedChat *rendered);

/* A new reference to content of one text. */
json_t *message_content_create(json_t *text, bool in_parts);
