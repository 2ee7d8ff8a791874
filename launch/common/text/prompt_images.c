/* Decodes a prompt's images, and expands its image tokens into placeholders. */
#include "launch/common/text/prompt_images.h"

#include "data/images/location.h"
#include "launch/common/phrases.h"

static bool image_input_read(Pool *pool, const Vision *vision, PromptImages images, int index, EncoderInput *input,
                             Error *error)
{
    Pool scratch = {0};
    uint8_t *pixels = POOL_NEW(&scratch, uint8_t, vision_image_bytes(vision));
    bool ok = image_location_read(&vision->processor, images.allow_files ? "" : NULL, images.locations.items[index],
                                  pool_format(&scratch, "image %d", index + 1), pixels, error);
    if (ok)
        *input = vision_input_from_pixels(pool, vision, pixels);
    pool_free(&scratch);
    return ok;
}

bool prompt_add_images(Pool *pool, const Inference *inference, PromptImages images, Tokens *tokens,
                       EncoderInputs *inputs, Error *error)
{
    const Vision *vision = inference->assets.vision;
    int count = images.locations.count;
    if (!count)
        return true;
    long long image_tokens = vision_count_image_tokens(vision, *tokens);
    long long tokens_per_image = vision->spliced_rows.count;
    bool must_expand = image_tokens == count;
    long long length = tokens->count + (must_expand ? count * (tokens_per_image - 1) : 0);
    if (!must_expand && image_tokens != count * tokens_per_image)
        return FAIL_INPUT(error, "there %s %d image%s, and the prompt has the image token %lld time%s; make them agree",
                          count == 1 ? "is" : "are", count, plural(count), image_tokens, plural(image_tokens));
    if (images.max_tokens && length > images.max_tokens) {
        *images.too_long = true;
        return FAIL_INPUT(error,
                          "this model's maximum context length is %lld tokens, but the prompt has %lld, with %lld for "
                          "each image; send fewer",
                          (long long)images.max_tokens, length, tokens_per_image);
    }
    if (must_expand)
        *tokens = vision_expand_placeholders(pool, vision, *tokens);
    EncoderInput *items = POOL_NEW(pool, EncoderInput, count);
    *inputs = (EncoderInputs){items, count};
    for (int i = 0; i < count; i++)
        if (!image_input_read(pool, vision, images, i, &items[i], error))
            return false;
    return vision_assign_placeholders(vision, *tokens, items, count, error);
}
