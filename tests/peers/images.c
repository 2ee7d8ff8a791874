/* For images.py. Usage: peer-images FOLDER HEIGHT WIDTH [IMAGE]...
 * Prints the folder's processor as JSON, then a line of JSON for each image. Beside an image it writes IMAGE.read and
 * IMAGE.fitted, its bytes after each step, and IMAGE.values, the model's floats. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "data/images/processor.h"

static double cpu_seconds(void)
{
    return (double)clock() / CLOCKS_PER_SEC;
}

static void result_write(Pool *pool, const char *path, const char *suffix, const void *bytes, int64_t size)
{
    FILE *file = fopen(pool_format(pool, "%s.%s", path, suffix), "wb");
    ASSERT(file && fwrite(bytes, 1, (size_t)size, file) == (size_t)size);
    ASSERT(fclose(file) == 0);
}

static json_t *image_process(Pool *pool, const ImageProcessor *processor, const char *path)
{
    int64_t count = image_values(processor->model_size);
    uint8_t *fitted = POOL_NEW(pool, uint8_t, count);
    float *values = POOL_NEW(pool, float, count);
    Image image;
    Error error;
    double start = cpu_seconds();
    bool ok = image_read(pool, path, &image, &error);
    double read = cpu_seconds();
    if (!ok || !image_resize_and_crop(processor, path, image, fitted, &error))
        return json_pack("{s:o}", "error", json_string_lossy(error.message));
    double end = cpu_seconds();
    image_normalize(processor, fitted, values);
    result_write(pool, path, "read", image.pixels, image_values(image.size));
    result_write(pool, path, "fitted", fitted, count);
    result_write(pool, path, "values", values, count * (int64_t)sizeof(float));
    return json_pack("{s:i,s:i,s:f,s:f}", "height", (int)image.size.height, "width", (int)image.size.width, "read",
                     read - start, "fit", end - read);
}

static void line_print(Pool *pool, json_t *value)
{
    puts(json_format(pool, json_own(pool, value), JSON_COMPACT));
    pool_free(pool);
}

int main(int argc, char **argv)
{
    ASSERT(argc >= 4);
    Pool pool = {0};
    const Node *settings = NULL;
    ImageProcessor processor;
    Error error;
    ImageSize size = {strtol(argv[2], NULL, 10), strtol(argv[3], NULL, 10)};
    if (!image_processor_find(&pool, argv[1], &settings, &error) ||
        !image_processor_read(settings, PROCESSOR_VIT, size, &processor, &error)) {
        fprintf(stderr, "%s\n", error.message);
        pool_free(&pool);
        return ERROR_INPUT;
    }
    line_print(&pool, image_processor_write(&processor));
    for (int i = 4; i < argc; i++)
        line_print(&pool, image_process(&pool, &processor, argv[i]));
    return 0;
}
