/* The tensor pixel_values in a file of inputs: images that transformers' processor has already resized and normalised,
 * as [images, 3, height, width]. In both calls `values` may be NULL, for no images. */
#pragma once

#include "launch/common/inference/inference.h"

/* Checks the tensor's shape against the model, and counts its images. */
MUST_CHECK bool pixel_values_count(const Inference *inference, const StoredTensor *values, int64_t *count,
                                   Error *error);

/* Assigns the images, in order, to the placeholder tokens of `ids`, which are [sequences, length]. `*images` gets an
 * entry for each sequence. */
MUST_CHECK bool pixel_values_read(const Inference *inference, const StoredTensor *values, Tokens ids, int64_t length,
                                  EncoderInputs **images, Error *error);
