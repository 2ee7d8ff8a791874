/* A digest of a model's weights that is the same in every format and layout, and for every type that holds them. */
#pragma once

#include "models/weights/sources/source.h"

/* Collective. It opens the weights and reads them all, each rank a share. A checkpoint's files are not verified. */
MUST_CHECK bool weights_digest(Log *log, const World *world, const Model *model, ModelSource source, Digest *digest,
                               Error *error);
