/* The file of --text as a source of its own, read by the code that reads a recipe's. It leaves no cache behind. */
#pragma once

#include "data/batch_sampler.h"
#include "launch/eval/eval.h"

/* Collective. All the source's tokens are held out, and `shape` is that of one row of them. */
MUST_CHECK bool text_source_load(Inference *inference, const EvalSettings *settings, Dataset *dataset,
                                 BatchShape *shape, Error *error);
