/* Images in the prompt of a model that reads them. Any number of threads may call these. */
#pragma once

#include "launch/common/text/prompt.h"

typedef struct {
    StringList locations;
    bool allow_files;   /* and not just data: URLs */
    int64_t max_tokens; /* of the prompt with them, checked before any is decoded; 0 for no limit */
    bool *too_long;     /* with such a limit: set if that is why the prompt is refused */
} PromptImages;

/* `tokens` have the image token once for each, or already once for each of their places. */
MUST_CHECK bool prompt_add_images(Pool *pool, const Inference *inference, PromptImages images, Tokens *tokens,
                                  EncoderInputs *exhibits, Error *error);
