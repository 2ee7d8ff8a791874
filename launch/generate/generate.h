/* Continues one prompt, printing the text as it comes. */
#pragma once

#include "launch/common/inference.h"

typedef struct {
    InferenceSettings inference;
    const char *prompt, *ids, *system;
    Names images;
    int64_t max_tokens, seed, top;
    double temperature;
    bool chat, ignore_eos;
} GenerateSettings;

MUST_CHECK bool generate(const Session *session, const void *untyped, Error *error);
