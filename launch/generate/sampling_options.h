/* Turns the sampling options of minx-generate into SamplingParams. */
#pragma once

#include "launch/generate/generate.h"

/* An option that was left out takes its value from the model's generation config, except for the temperature. */
MUST_CHECK bool sampling_options_resolve(const Inference *inference, const GenerateSettings *settings,
                                         const GenerationConfig *config, SamplingParams *sampling, Error *error);
