/* Conversations with images, in the form that a model's chat template takes: as lists of parts, or as strings in which
 * a token stands for each image. */
#pragma once

#include "data/chat/template.h"
#include "data/images/vision.h"

typedef struct {
    const char *image_token; /* as a text spells it */
    bool accepts_parts;
} ImageChat;

/* Refuses a tokenizer that does not give the model's image token. */
MUST_CHECK bool image_chat_open(Pool *pool, const Vision *vision, const Tokenizer *tokenizer, ImageChat *chat,
                                Error *error);

/* A string, or an object with one as its `url` or `path`; else NULL. */
const char *image_location(const json_t *value);

/* Replaces `*messages` with a copy in the template's form, and lists the locations of their images in order. Parts that
 * name no image take those of `attached`, and so do tokens in the texts. If there are neither, the attached ones go
 * before the user's first words. */
MUST_CHECK bool image_chat_normalize(Pool *pool, ImageChat chat, StringList attached, json_t **messages,
                                     StringList *locations, Error *error);
