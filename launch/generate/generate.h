/* The options of minx-generate, which continues one prompt or classifies images. */
#pragma once

#include "launch/common/inference/generation_config.h"

enum { GENERATE_MAX_TOKENS = 1 << 24 };

typedef struct {
    InferenceSettings inference;
    const char *prompt, *ids, *system, *generation_override;
    StringList images, logit_bias;
    int64_t max_tokens, top;
    SamplingParams sampling; /* as the options give it; sampling_options.h adds the model's defaults */
    bool chat, ignore_eos;
} GenerateSettings;

/* The program's `run`, for a GenerateSettings. */
MUST_CHECK bool generate(const Session *session, const void *untyped, Error *error);
