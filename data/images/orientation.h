/* EXIF orientation: cameras store pixels as the sensor lay, and note how to rotate or flip them. */
#pragma once

#include "data/images/image.h"

/* Either may be empty, and neither ends with a NUL. */
typedef struct {
    Text exif; /* a TIFF header and its directories, perhaps after "Exif\0\0" */
    Text xmp;
} ImageMetadata;

enum { ORIENTATION_UPRIGHT = 1 };

/* Returns EXIF's number, from 1 to 8. As in Pillow, XMP counts where EXIF is silent, and what makes no sense means
 * upright. */
int orientation_find(ImageMetadata metadata);

Image orientation_apply(Pool *pool, Image stored, int orientation);
