/* The pixel_values of a file of inputs. */
#pragma once

#include "launch/common/inference/inference.h"

/* The images that they hold, [images, 3, height, width] at the model's size. `values` may be NULL, for none. */
MUST_CHECK bool pixel_values_count(const Inference *inference, const StoredTensor *values, int64_t *count,
                                   Error *error);

/* Deals the images in order to the image tokens of `ids`, which are rows of `length`. Gives each row's exhibits. */
MUST_CHECK bool pixel_values_read(const Inference *inference, const StoredTensor *values, Tokens ids, int64_t length,
                                  EncoderInputs **rows, Error *error);
