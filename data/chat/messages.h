/* Normalizes messages and tools, from the many shapes that people write into the one that a chat template expects.
 * Training, evaluation and serving all come through here, so a model is prompted as it was trained. */
#pragma once

#include "data/chat/format.h"

/* Replaces the chat's messages and tools by normalized copies that last as long as the pool;
 * docs/reference/chat-templates.md has the rules. Tools may also be among the variables. With `has_images`, content
 * keeps its parts, for image_chat_normalize.
 */
MUST_CHECK bool messages_normalize(Pool *pool, const ChatFormat *format, bool has_images, Chat *chat, Error *error);

/* Renders normalized messages with the tokenizer's special tokens. Fails if the template drops a message or a tool
 * call. */
MUST_CHECK bool messages_render(Pool *pool, const ChatFormat *format, const Chat *chat, Text *text, Error *error);
MUST_CHECK bool messages_render_with_origins(Pool *pool, const ChatFormat *format, const Chat *chat,
                                             RenderedChat *rendered, Error *error);

/* To transformers these are arguments of apply_chat_template, so chat_template_kwargs may not set them. The list ends
 * with NULL. */
extern const char *const chat_reserved_variables[];

/* This knows the role's aliases, so the message need not be normalized. */
bool message_has_role(const json_t *message, ChatRole role);

/* Returns the role of a normalized message. */
ChatRole message_role(const json_t *message);

/* Replaces a string by the JSON value that it holds, and a blank string or null by NULL. `name` is for errors. */
MUST_CHECK bool json_parse_embedded(Pool *pool, const char *name, json_t **value, Error *error);
