/* minx-generate for an image classifier. */
#pragma once

#include "launch/generate/generate.h"

/* Collective. Prints the likeliest labels of each --image. `inference` must be open. */
MUST_CHECK bool classify(Inference *inference, const GenerateSettings *settings, Error *error);
