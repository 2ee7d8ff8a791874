/* The two steps of the image processor. processor_settings.c reads and writes its files. */
#include "data/images/processor.h"

#include "data/images/resize.h"

static ImageSize resized_size(const ImageProcessor *processor, ImageSize canvas)
{
    int64_t edge = processor->shortest_edge;
    int64_t shorter = min_i64(canvas.height, canvas.width);
    if (!processor->do_resize)
        return canvas;
    if (!edge)
        return processor->size;
    return (ImageSize){edge * canvas.height / shorter, edge * canvas.width / shorter};
}

bool image_resize_and_crop(const ImageProcessor *processor, const char *name, Image image, uint8_t *pixels,
                           Error *error)
{
    int64_t longer = max_i64(image.size.height, image.size.width);
    ResizeOptions resize = {.canvas = processor->do_pad ? (ImageSize){longer, longer} : image.size,
                            .resample = (Resample)processor->resample};
    for (int channel = 0; processor->do_pad && channel < IMAGE_CHANNELS; channel++)
        resize.background[channel] = (uint8_t)(processor->image_mean[channel] * UINT8_MAX);
    resize.resized = resized_size(processor, resize.canvas);
    ImageSize size = processor->do_center_crop ? processor->crop_size : resize.resized;
    ImageSize wanted = processor->model_size;
    if (size.height != wanted.height || size.width != wanted.width)
        return FAIL_INPUT(error,
                          "%s comes to %lld x %lld pixels and the model takes %lld x %lld; turn on do_resize and "
                          "do_center_crop in its processor's file",
                          name, (long long)size.width, (long long)size.height, (long long)wanted.width,
                          (long long)wanted.height);
    image_resize(image, resize, (Image){size, pixels});
    return true;
}

/* transformers rescales in double precision and normalises in single. */
static float level_normalize(const ImageProcessor *processor, int channel, int level)
{
    float value = (float)(processor->do_rescale ? level * processor->rescale_factor : level);
    if (!processor->do_normalize)
        return value;
    return (value - (float)processor->image_mean[channel]) / (float)processor->image_std[channel];
}

void image_normalize(const ImageProcessor *processor, const uint8_t *pixels, float *values)
{
    int64_t count = processor->model_size.height * processor->model_size.width;
    for (int channel = 0; channel < IMAGE_CHANNELS; channel++) {
        float of_level[UINT8_MAX + 1];
        for (int level = 0; level <= UINT8_MAX; level++)
            of_level[level] = level_normalize(processor, channel, level);
        for (int64_t i = 0; i < count; i++)
            values[channel * count + i] = of_level[pixels[i * IMAGE_CHANNELS + channel]];
    }
}
