#include "launch/eval/pixel_values.h"

bool pixel_values_count(const Inference *inference, const StoredTensor *values, int64_t *count, Error *error)
{
    const Vision *vision = inference->model.vision;
    ImageSize size = vision->processor.model_size;
    *count = values ? values->shape[0] : 0;
    if (values && (values->dimensions != 4 || values->shape[1] != IMAGE_CHANNELS || values->shape[2] != size.height ||
                   values->shape[3] != size.width || !*count))
        return FAIL_INPUT(error, "%s: pixel_values must have the shape [images, 3, %lld, %lld]", values->path,
                          (long long)size.height, (long long)size.width);
    return !values || *count <= inference->session->world->host_memory / 16 / vision_image_bytes(vision) ||
           FAIL_INPUT(error, "%s: pixel_values does not fit in memory; give fewer images", values->path);
}

bool pixel_values_read(const Inference *inference, const StoredTensor *values, Tokens ids, int64_t length,
                       EncoderInputs **rows, Error *error)
{
    Pool *pool = inference->session->pool;
    const Vision *vision = inference->model.vision;
    int64_t count = 0;
    if (!pixel_values_count(inference, values, &count, error))
        return false;
    *rows = POOL_NEW(pool, EncoderInputs, ids.count / length);
    EncoderInput *exhibits = POOL_NEW(pool, EncoderInput, count);
    float *image = POOL_NEW(pool, float, vision_image_bytes(vision));
    int64_t lines = IMAGE_CHANNELS * vision->processor.model_size.height;
    for (int64_t i = 0; i < count; i++) {
        if (!stored_read(values, (Range){i * lines, lines}, (Range){0, stored_columns(values)}, image, error))
            return false;
        exhibits[i] = vision_input_from_values(pool, vision, image);
    }
    bool ok = !count || vision_assign_placeholders(vision, ids, exhibits, count, error);
    for (int64_t row = 0; ok && count && row < ids.count / length; exhibits += (*rows)[row++].count) {
        Tokens own = {ids.ids + row * length, length};
        (*rows)[row] =
            (EncoderInputs){exhibits, (int)(vision_count_image_tokens(vision, own) / vision->spliced_rows.count)};
        ok = vision_assign_placeholders(vision, own, exhibits, (*rows)[row].count, error);
    }
    if (!ok)
        error_prefix(error, "%s: in input_ids ", values->path);
    return ok;
}
