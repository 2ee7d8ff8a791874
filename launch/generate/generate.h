/* Continues one prompt from a checkpoint, printing the text as it comes. */
#pragma once

#include "launch/common/program.h"
#include "models/nn/numerics.h"

typedef struct {
    const char *model, *prompt, *ids;
    int64_t max_tokens, seed, tensor, pipeline;
    double temperature;
    bool ignore_eos;
    NumericsChoice numerics;
} GenerateSettings;

MUST_CHECK bool generate(const Session *session, const void *untyped, Error *error);
