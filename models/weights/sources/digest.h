/* A SHA-256 of a model's weights that is the same for every file format, parallel layout and dtype that holds the same
 * values. */
#pragma once

#include "models/weights/sources/source.h"

/* Opens the weights and hashes them all, each rank some rows of every tensor. A checkpoint should have been verified or
 * indexed, or else each rank verifies all of it. Of an adapter only its own tensors count. Collective. */
MUST_CHECK bool weights_digest(Log *log, const World *world, const Model *model, ModelSource source, Digest *digest,
                               Error *error);
