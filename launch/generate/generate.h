/* Continues one prompt, printing the text as it comes. */
#pragma once

#include "launch/common/inference.h"

typedef struct {
    InferenceSettings inference;
    const char *prompt, *ids, *system;
    Names images, biases;
    int64_t max_tokens, top;
    Sampling sampling; /* as the options give it; sampler.h has the engine's form */
    bool chat, ignore_eos;
} GenerateSettings;

MUST_CHECK bool generate(const Session *session, const void *untyped, Error *error);
