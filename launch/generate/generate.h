/* Continues one prompt, printing the text as it comes. */
#pragma once

#include "launch/common/generation_config.h"

enum { GENERATE_MOST_TOKENS = 1 << 24 };

typedef struct {
    InferenceSettings inference;
    const char *prompt, *ids, *system, *generation_override;
    Names images, biases;
    int64_t max_tokens, top;
    Sampling sampling; /* as the options give it; sampler.h has the engine's form */
    bool chat, ignore_eos;
} GenerateSettings;

MUST_CHECK bool generate(const Session *session, const void *untyped, Error *error);
