/* Turns pixel_values into encoder inputs. */
#include "launch/eval/pixel_values.h"

bool pixel_values_count(const Inference *inference, const StoredTensor *values, int64_t *count, Error *error)
{
    *count = 0;
    if (!values)
        return true;
    const Vision *vision = inference->model.vision;
    ImageSize size = vision->processor.model_size;
    *count = values->shape[0];
    if (values->dimensions != 4 || !*count || values->shape[1] != IMAGE_CHANNELS || values->shape[2] != size.height ||
        values->shape[3] != size.width)
        return FAIL_INPUT(error, "%s: pixel_values must have the shape [images, 3, %lld, %lld]", values->path,
                          (long long)size.height, (long long)size.width);
    /* The images may take a quarter of the host's memory. */
    int64_t max_floats = inference->session->world->host_memory / 4 / (int64_t)sizeof(float);
    if (*count > max_floats / vision_image_bytes(vision))
        return FAIL_INPUT(error, "%s: pixel_values does not fit in memory; give fewer images", values->path);
    return true;
}

static bool images_read(Pool *pool, const Vision *vision, const StoredTensor *values, EncoderInput *images,
                        Error *error)
{
    float *pixels = POOL_NEW(pool, float, vision_image_bytes(vision));
    int64_t rows = IMAGE_CHANNELS * vision->processor.model_size.height;
    for (int64_t i = 0; i < values->shape[0]; i++) {
        if (!stored_read(values, (Range){i * rows, rows}, (Range){0, stored_columns(values)}, pixels, error))
            return false;
        images[i] = vision_input_from_values(pool, vision, pixels);
    }
    return true;
}

/* Gives each sequence as many of the next images as it has placeholders for, with offsets from its own start. */
static bool images_distribute(const Vision *vision, Tokens ids, int64_t length, EncoderInput *next,
                              EncoderInputs *images, Error *error)
{
    for (int64_t i = 0; i < ids.count / length; i++) {
        Tokens sequence = {ids.ids + i * length, length};
        int count = (int)(vision_count_image_tokens(vision, sequence) / vision->spliced_rows.count);
        if (!vision_assign_placeholders(vision, sequence, next, count, error))
            return false;
        images[i] = (EncoderInputs){next, count};
        next += count;
    }
    return true;
}

bool pixel_values_read(const Inference *inference, const StoredTensor *values, Tokens ids, int64_t length,
                       EncoderInputs **images, Error *error)
{
    Pool *pool = inference->session->pool;
    const Vision *vision = inference->model.vision;
    int64_t count = 0;
    if (!pixel_values_count(inference, values, &count, error))
        return false;
    *images = POOL_NEW(pool, EncoderInputs, ids.count / length);
    if (!count)
        return true;
    EncoderInput *all = POOL_NEW(pool, EncoderInput, count);
    if (!images_read(pool, vision, values, all, error))
        return false;
    /* The first call checks that all sequences together have placeholders for just so many images. */
    if (vision_assign_placeholders(vision, ids, all, count, error) &&
        images_distribute(vision, ids, length, all, *images, error))
        return true;
    error_prefix(error, "%s: in input_ids ", values->path);
    return false;
}
