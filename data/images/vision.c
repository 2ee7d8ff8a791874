/* Splits images into patches (patchify), and finds their placeholders among tokens. */
#include "data/images/vision.h"

#include <string.h>

static ImageSize patch_grid(const Vision *vision)
{
    ImageSize size = vision->processor.model_size;
    return (ImageSize){size.height / vision->patch_size.height, size.width / vision->patch_size.width};
}

int64_t vision_rows(const Vision *vision)
{
    return 1 + patch_grid(vision).height * patch_grid(vision).width;
}

EncoderConfig vision_encoder_config(const Vision *vision)
{
    return (EncoderConfig){.mode = ENCODER_SPLICED,
                           .feature_size = image_values(vision->patch_size),
                           .rows_per_input = vision_rows(vision),
                           .spliced_rows = vision->spliced_rows};
}

/* A row has the order of a convolution's weights: channel, line, column. */
EncoderInput vision_input_from_values(Pool *pool, const Vision *vision, const float *values)
{
    ImageSize size = vision->processor.model_size;
    ImageSize patch = vision->patch_size;
    int64_t patches_per_row = patch_grid(vision).width;
    float *features = POOL_NEW(pool, float, vision_rows(vision) * image_values(patch));
    float *to = features + image_values(patch);
    for (int64_t i = 0; i < vision_rows(vision) - 1; i++) {
        const float *corner =
            values + i / patches_per_row * patch.height * size.width + i % patches_per_row * patch.width;
        for (int channel = 0; channel < IMAGE_CHANNELS; channel++)
            for (int64_t line = 0; line < patch.height; line++, to += patch.width)
                memcpy(to, corner + (channel * size.height + line) * size.width, (size_t)patch.width * sizeof *to);
    }
    return (EncoderInput){.rows = vision_rows(vision), .features = features};
}

EncoderInput vision_input_from_pixels(Pool *pool, const Vision *vision, const uint8_t *pixels)
{
    Pool scratch = {0};
    float *values = POOL_NEW(&scratch, float, vision_image_bytes(vision));
    image_normalize(&vision->processor, pixels, values);
    EncoderInput input = vision_input_from_values(pool, vision, values);
    pool_free(&scratch);
    return input;
}

int64_t vision_count_image_tokens(const Vision *vision, Tokens tokens)
{
    int64_t count = 0;
    for (int64_t i = 0; i < tokens.count; i++)
        count += tokens.ids[i] == vision->image_token;
    return count;
}

Tokens vision_expand_placeholders(Pool *pool, const Vision *vision, Tokens tokens)
{
    int64_t placeholders = vision->spliced_rows.count;
    Tokens expanded = {
        POOL_NEW(pool, int32_t, tokens.count + vision_count_image_tokens(vision, tokens) * (placeholders - 1))};
    for (int64_t i = 0; i < tokens.count; i++)
        for (int64_t copies = tokens.ids[i] == vision->image_token ? placeholders : 1; copies > 0; copies--)
            expanded.ids[expanded.count++] = tokens.ids[i];
    return expanded;
}

int64_t vision_next_placeholder(const Vision *vision, Tokens tokens, int64_t from)
{
    while (from < tokens.count && tokens.ids[from] != vision->image_token)
        from++;
    return from;
}

bool vision_assign_placeholders(const Vision *vision, Tokens tokens, EncoderInput *inputs, int64_t count, Error *error)
{
    long long placeholders = vision->spliced_rows.count;
    if (vision_count_image_tokens(vision, tokens) != count * placeholders)
        return FAIL_INPUT(error, "the image token, %d, occurs %lld times, and %lld images need %lld each",
                          vision->image_token, (long long)vision_count_image_tokens(vision, tokens), (long long)count,
                          placeholders);
    int64_t at = 0;
    for (int64_t i = 0; i < count; i++) {
        at = vision_next_placeholder(vision, tokens, at);
        inputs[i].placeholder_offset = at;
        if (vision_count_image_tokens(vision, (Tokens){tokens.ids + at, placeholders}) != placeholders)
            return FAIL_INPUT(error, "the image token, %d, must come in runs of %lld", vision->image_token,
                              placeholders);
        at += placeholders;
    }
    return true;
}

json_t *vision_identity(const Vision *vision)
{
    ImageSize size = vision->processor.model_size;
    return json_pack("{s:o,s:[I,I,I,I],s:I,s:i,s:b}", "processor", image_processor_write(&vision->processor), "sizes",
                     (json_int_t)size.height, (json_int_t)size.width, (json_int_t)vision->patch_size.height,
                     (json_int_t)vision->patch_size.width, "places", (json_int_t)vision->spliced_rows.count, "token",
                     vision->image_token, "classifies", vision_is_classifier(vision));
}
