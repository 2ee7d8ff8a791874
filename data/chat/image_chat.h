/* Multimodal conversations, in the form that a model's chat template takes: content as lists of parts, or as strings in
 * which a placeholder token such as <image> stands for each image. */
#pragma once

#include "data/chat/template.h"
#include "data/images/vision.h"

typedef struct {
    const char *image_token; /* the placeholder, as it is written in a text */
    bool accepts_parts;
} ImageChat;

/* Fails if the tokenizer lacks the model's image token. */
MUST_CHECK bool image_chat_open(Pool *pool, const Vision *vision, const Tokenizer *tokenizer, ImageChat *chat,
                                Error *error);

/* Returns the URL or path that a string holds, or that an object has as its `url` or `path`. Otherwise returns NULL. */
const char *image_location(const json_t *value);

/* Replaces `*messages` by a copy in the template's form, and lists their images' locations in order. Image parts
 * without a location take the next of `attached`, and so do placeholders in the text. If there are neither, the
 * attached images go before the user's first words. */
MUST_CHECK bool image_chat_normalize(Pool *pool, ImageChat chat, StringList attached, json_t **messages,
                                     StringList *locations, Error *error);
