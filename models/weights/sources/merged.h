/* An adapter merged into its base, like PEFT's merge_and_unload. It is a source that computes each tensor as it is
 * read, so a model of any size merges in the memory of one module's A and B. */
#pragma once

#include "models/weights/sources/source.h"

/* Turns a matched and verified adapter, and its model, into the plain model that computes the same. All its tensors
 * are f32, since a narrower type would round much of a small update away. Only one thread may read it. */
MUST_CHECK bool source_merge(Pool *pool, int threads, ModelSource *source, Model *model, Error *error);

/* source_read for such a source. */
MUST_CHECK bool merged_read(struct Merge *merge, Backend *backend, SliceList slices, Error *error);
