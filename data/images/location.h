/* An image's location is where a record or a request says that it is: a data: URL, or a file's path. No other URL is
 * ever fetched. */
#pragma once

#include "data/images/processor.h"

bool image_location_is_url(const char *location);

/* Decodes the image, and has the processor resize and crop it. A path is relative to `folder`; with NULL there, only a
 * data: URL is taken. Errors call a URL `name`, and a file by its path. */
MUST_CHECK bool image_location_read(const ImageProcessor *processor, const char *folder, const char *location,
                                    const char *name, uint8_t *pixels, Error *error);
