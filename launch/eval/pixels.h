/* The pixel_values of a file of inputs. */
#pragma once

#include "launch/common/inference.h"

/* The images that they hold, [images, 3, height, width] at the model's size. `values` may be NULL, for none. */
MUST_CHECK bool pixels_count(const Inference *inference, const StoredTensor *values, int64_t *count, Error *error);

/* Deals the images in order to the image tokens of `ids`, which are rows of `length`. Gives each row's exhibits. */
MUST_CHECK bool pixels_read(const Inference *inference, const StoredTensor *values, Tokens ids, int64_t length,
                            Exhibits **rows, Error *error);
