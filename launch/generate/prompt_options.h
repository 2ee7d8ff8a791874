/* Turns --prompt, --chat, --system, --ids and --image into what the model reads. */
#pragma once

#include "launch/generate/generate.h"

/* `now` is the time that a chat template may show. In a dry run without a prompt or a tokenizer, `*tokens` gets only a
 * count. */
MUST_CHECK bool prompt_options_read(const Inference *inference, const GenerateSettings *settings, time_t now,
                                    Tokens *tokens, EncoderInputs *images, Error *error);
