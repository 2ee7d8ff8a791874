/* Prints the likeliest labels of some images. */
#pragma once

#include "launch/generate/generate.h"

/* Collective. The classifier has been opened. */
MUST_CHECK bool classify(Inference *inference, const GenerateSettings *settings, Error *error);
