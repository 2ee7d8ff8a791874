/* Fuzzes image decoding. The input is an image file or a data: URL. What decodes goes through a processor that the
 * input's length picks. */
#include "data/images/processor.h"
#include "data/images/resize.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    enum { SIDE = 14, QUICK_PIXELS = 1 << 18 };
    Pool pool = {0};
    Error error;
    Text bytes = {(char *)data, (int64_t)size};
    Text unwrapped;
    if (image_url_read(&pool, "input", bytes, &unwrapped, &error))
        bytes = unwrapped;
    ImageSize stored;
    Image image;
    if (image_check("input", bytes, &stored, &error) && stored.height * stored.width <= QUICK_PIXELS &&
        image_decode(&pool, "input", bytes, &image, &error)) {
        ASSERT(image_values(image.size) == image_values(stored));
        ImageProcessor processor = image_processor_default((ProcessorKind)(size % 3), (ImageSize){SIDE, SIDE});
        processor.do_pad = processor.kind == PROCESSOR_LLAVA;
        processor.resample = (int64_t)size % RESAMPLE_COUNT;
        uint8_t pixels[SIDE * SIDE * IMAGE_CHANNELS];
        ASSERT(image_resize_and_crop(&processor, "input", image, pixels, &error));
    }
    pool_free(&pool);
    return 0;
}
