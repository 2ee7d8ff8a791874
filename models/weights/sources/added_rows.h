/* The rows that added tokens bring to a source's embedding and LM head, and the first values of a new adapter's
 * trainable tokens. */
#pragma once

#include "models/weights/sources/source.h"

/* Returns the model as the source's files have it, without the rows that they lack. It also notes the model in the
 * source. */
const Model *added_rows_match(Pool *pool, const Model *model, ModelSource *source);

/* source_read for a source that has added rows. */
MUST_CHECK bool added_rows_read(const ModelSource *source, Backend *backend, SliceList slices, Error *error);
