/* Conversations with images, in the form that a model's chat template takes: as lists of parts, or as strings in which
 * a token stands for each image. */
#pragma once

#include "data/chat.h"
#include "data/vision.h"

typedef struct {
    const char *token; /* as a text spells it */
    bool takes_parts;
} ImageChat;

/* Refuses a tokenizer that does not give the model's image token. */
MUST_CHECK bool image_chat_open(Pool *pool, const Vision *vision, const Tokenizer *tokenizer, ImageChat *chat,
                                Error *error);

/* A string, or an object with one as its `url` or `path`; else NULL. */
const char *image_location(const json_t *value);

/* Replaces `*messages` with a copy in the template's form, and lists the locations of their images in order. Parts that
 * name no image take those of `attached`, and so do tokens in the texts. If there are neither, the attached ones go
 * before the user's first words. */
MUST_CHECK bool image_chat_settle(Pool *pool, ImageChat chat, Names attached, json_t **messages, Names *locations,
                                  Error *error);
