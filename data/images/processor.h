/* The image processor prepares images for a model, as transformers' do. There are two steps: image_resize_and_crop
 * gives 8-bit pixels at the model's size, which the image cache stores, and image_normalize gives the model's input
 * from those. */
#pragma once

#include "core/config/json.h"
#include "data/images/image.h"

#define IMAGE_PROCESSOR_FILE "preprocessor_config.json"

enum { PROCESSOR_MAX_SIDE = 4096 };

typedef enum {
    PROCESSOR_VIT,   /* stretches to the size */
    PROCESSOR_CLIP,  /* scales the shorter side to the size, and keeps the middle */
    PROCESSOR_LLAVA, /* CLIP's, which may first pad to a square */
} ProcessorKind;

/* A plain value, which threads may share. The settings have transformers' names. */
typedef struct {
    ProcessorKind kind;
    ImageSize model_size;
    bool do_pad;
    bool do_resize;
    ImageSize size;        /* zero where there is a shortest edge */
    int64_t shortest_edge; /* or zero */
    int64_t resample;      /* a Resample */
    bool do_center_crop;
    ImageSize crop_size;
    bool do_rescale;
    double rescale_factor;
    bool do_normalize;
    double image_mean[IMAGE_CHANNELS];
    double image_std[IMAGE_CHANNELS];
} ImageProcessor;

/* Returns a kind's defaults at a model's size, whose sides are from 1 to PROCESSOR_MAX_SIDE. */
ImageProcessor image_processor_default(ProcessorKind kind, ImageSize model_size);

/* Finds a folder's settings: `image_processor` in processor_config.json, else all of IMAGE_PROCESSOR_FILE, else NULL.
 */
MUST_CHECK bool image_processor_find(Pool *pool, const char *folder, const Node **settings, Error *error);

/* `kind` counts where the settings name none, and NULL settings give its defaults. Settings that can only lead to
 * another size than the model's are refused. */
MUST_CHECK bool image_processor_read(const Node *settings, ProcessorKind kind, ImageSize model_size,
                                     ImageProcessor *processor, Error *error);

/* Returns a new object for IMAGE_PROCESSOR_FILE, with every default filled in and the keys always in one order. */
json_t *image_processor_write(const ImageProcessor *processor);

/* Pads, resizes and crops into image_values(model_size) bytes, laid out as an Image's. Fails only where the
 * settings leave the size to the image, and it comes out wrong. */
MUST_CHECK bool image_resize_and_crop(const ImageProcessor *processor, const char *name, Image image, uint8_t *pixels,
                                      Error *error);

/* Rescales and normalises resized pixels to transformers' pixel_values, [channels, height, width]. */
void image_normalize(const ImageProcessor *processor, const uint8_t *pixels, float *values);
