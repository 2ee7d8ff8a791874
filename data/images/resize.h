/* Resizing with the results of Pillow 13's Image.resize, and the same bits on every machine. */
#pragma once

#include "data/images/image.h"

/* The filters have Pillow's numbers, which processors' files use. */
typedef enum {
    RESAMPLE_NEAREST,
    RESAMPLE_LANCZOS,
    RESAMPLE_BILINEAR,
    RESAMPLE_BICUBIC,
    RESAMPLE_BOX,
    RESAMPLE_HAMMING,
    RESAMPLE_MKS2013,
    RESAMPLE_MKS2021,
    RESAMPLE_COUNT,
} Resample;

/* The image lies in the middle of a canvas, the canvas is resized, and the middle of that is kept. */
typedef struct {
    ImageSize canvas; /* at least the image's size */
    uint8_t background[IMAGE_CHANNELS];
    ImageSize resized;
    Resample resample;
} ResizeOptions;

/* Fills `output`, with black where it reaches beyond the resized canvas. Neither form of the canvas is ever built, so a
 * long thin image needs little memory. */
void image_resize(Image image, ResizeOptions resize, Image output);
