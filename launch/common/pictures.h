/* Images in the prompt of a model that reads them. Any number of threads may call these. */
#pragma once

#include "launch/common/prompt.h"

typedef struct {
    Names locations;
    bool may_be_files;   /* and not just data: URLs */
    int64_t most_tokens; /* of the prompt with them, checked before any is decoded; 0 for no limit */
} PromptImages;

/* `tokens` have the image token once for each, or already once for each of their places. */
MUST_CHECK bool prompt_add_images(Pool *pool, const Inference *inference, PromptImages images, Tokens *tokens,
                                  Exhibits *exhibits, Error *error);

/* A conversation, with the images that it names and those that `images` attach to it. As transformers' processor does,
 * it puts the tokenizer's first token in front, unless the template has. */
MUST_CHECK bool prompt_of_image_chat(Pool *pool, const Inference *inference, const ChatTemplate *template, Chat chat,
                                     PromptImages images, Tokens *tokens, Exhibits *exhibits, Error *error);
