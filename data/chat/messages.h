/* Messages and tools in the many shapes that people write, brought into the one that a template expects. Training,
 * evaluating and serving all come through here, so that a model is asked as it was taught. */
#pragma once

#include "data/chat/format.h"

/* Replaces the chat's messages and tools by copies that last as long as the pool; docs/chat.md has the rules. Tools may
 * also be among the variables. With `has_images`, content keeps its parts, for image_chat_normalize. */
MUST_CHECK bool messages_normalize(Pool *pool, const ChatFormat *format, bool has_images, Chat *chat, Error *error);

/* Renders normalised messages with the tokenizer's special tokens. It fails if the template loses a message or a call.
 */
MUST_CHECK bool messages_render(Pool *pool, const ChatFormat *format, const Chat *chat, Text *text, Error *error);
MUST_CHECK bool messages_render_with_origins(Pool *pool, const ChatFormat *format, const Chat *chat,
                                             RenderedChat *rendered, Error *error);

/* To transformers these are arguments of apply_chat_template, and no variables of the template. A NULL ends them. */
extern const char *const chat_reserved_variables[];

/* By any of that role's names, so the message need not be normalised. */
bool message_is_system(const json_t *message);

/* Of a normalised message. */
ChatRole message_role(const json_t *message);

/* Replaces a string by the JSON value that it holds, and a blank string or null by NULL. `name` is for errors. */
MUST_CHECK bool json_parse_embedded(Pool *pool, const char *name, json_t **value, Error *error);
