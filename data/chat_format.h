/* A tokenizer's chat templates, and what each expects. Templates declare nothing, so that is learned by rendering a few
 * short conversations. An open format never changes, and threads may share it. */
#pragma once

#include "data/chat.h"
#include "data/tokenizer.h"

typedef enum {
    ROLE_SYSTEM,
    ROLE_USER,
    ROLE_ASSISTANT,
    ROLE_TOOL,
    ROLE_OTHER, /* one of the template's own */
    ROLES,
} Role;

extern const char *const role_names[ROLE_OTHER];

/* One template. */
typedef struct {
    const Tokenizer *tokenizer;
    const char *source;
    const ChatTemplate *compiled;
    bool needs_tools;        /* it loops over them even if there are none */
    bool takes_parts[ROLES]; /* as content, in a list */
    bool needs_parts[ROLES];
    bool takes_json_results;   /* a tool's content may be any JSON value */
    bool needs_text_arguments; /* those of a call, as JSON in a string */
    bool needs_null_content;   /* beside a call */
    Text closing;              /* what it writes after the assistant's last words */
    Range end_of_turn;         /* the special token in there that ends the turn, if any */
} ChatDialect;

typedef struct {
    ChatDialect usual, with_tools;
} ChatFormat;

/* `origin` names the templates in errors. */
MUST_CHECK bool chat_format_open(Pool *pool, const Tokenizer *tokenizer, const char *origin, ChatFormat *format,
                                 Error *error);

/* As in transformers, a conversation with tools takes the template named tool_use, if there is one. */
const ChatDialect *chat_format_pick(const ChatFormat *format, const Chat *chat);

/* Renders with the tokenizer's special tokens. */
MUST_CHECK bool dialect_trace(Pool *pool, const ChatDialect *dialect, Chat chat, TracedText *traced, Error *error);

/* Renders a made-up conversation with a letter for each message: s, u, a and t for the roles, and c for a call. If the
 * template demands a system message, it gets one. Returns the messages, or NULL if the template refuses them. */
json_t *dialect_sample(Pool *pool, const ChatDialect *dialect, const char *letters, TracedText *traced);

/* A new reference to content of one text. */
json_t *content_create(json_t *text, bool in_parts);
