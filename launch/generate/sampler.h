/* Turns the sampling options into what the engine takes. */
#pragma once

#include "launch/generate/generate.h"

MUST_CHECK bool sampler_settle(const Inference *inference, const GenerateSettings *settings,
                               const GenerationConfig *config, Sampling *sampling, Error *error);
