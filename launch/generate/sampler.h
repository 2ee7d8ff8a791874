/* Turns the sampling options into what the engine takes. */
#pragma once

#include "launch/generate/generate.h"

MUST_CHECK bool sampler_settle(const Session *session, const GenerateSettings *settings, int64_t vocabulary,
                               Sampling *sampling, Error *error);
