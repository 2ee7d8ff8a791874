/* Turns the sampling options into what the engine takes. */
#pragma once

#include "launch/generate/generate.h"

MUST_CHECK bool sampling_options_resolve(const Inference *inference, const GenerateSettings *settings,
                                         const GenerationConfig *config, SamplingParams *sampling, Error *error);
