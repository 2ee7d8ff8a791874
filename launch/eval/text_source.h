/* Loads the file of --text as a data set of one source, with the code that loads a recipe's. It leaves no token cache
 * behind. */
#pragma once

#include "data/batch_sampler.h"
#include "launch/eval/eval.h"

/* Collective. All the tokens become the source's validation split, and `*shape` is that of a batch of one row. */
MUST_CHECK bool text_source_load(Inference *inference, const EvalSettings *settings, Dataset *dataset,
                                 BatchShape *shape, Error *error);
