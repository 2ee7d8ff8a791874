/* Reads the images of a prompt, for a model with a vision encoder. Any number of threads may call this. */
#pragma once

#include "launch/common/text/prompt.h"

typedef struct {
    StringList locations; /* paths or data: URLs */
    bool allow_files;     /* otherwise only data: URLs are read */
    int64_t max_tokens;   /* of the expanded prompt, checked before any image is decoded; 0 for no limit */
    bool *too_long;       /* needed with `max_tokens`; it is set if the prompt exceeds that */
} PromptImages;

/* Decodes the images into encoder inputs, and gives each its placeholders. `tokens` may have one image token for each
 * image, which it then expands, or all the placeholders already. */
MUST_CHECK bool prompt_add_images(Pool *pool, const Inference *inference, PromptImages images, Tokens *tokens,
                                  EncoderInputs *inputs, Error *error);
