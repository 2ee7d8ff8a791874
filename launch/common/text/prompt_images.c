#include "launch/common/text/prompt_images.h"

#include "data/images/location.h"
#include "launch/common/phrases.h"

static bool exhibit_read(Pool *pool, const Vision *vision, PromptImages images, int index, EncoderInput *exhibit,
                         Error *error)
{
    Pool scratch = {0};
    uint8_t *pixels = POOL_NEW(&scratch, uint8_t, vision_image_bytes(vision));
    bool ok = image_location_read(&vision->processor, images.allow_files ? "" : NULL, images.locations.items[index],
                                  pool_format(&scratch, "image %d", index + 1), pixels, error);
    if (ok)
        *exhibit = vision_input_from_pixels(pool, vision, pixels);
    pool_free(&scratch);
    return ok;
}

bool prompt_add_images(Pool *pool, const Inference *inference, PromptImages images, Tokens *tokens,
                       EncoderInputs *exhibits, Error *error)
{
    const Vision *vision = inference->assets.vision;
    int count = images.locations.count;
    if (!count)
        return true;
    long long marks = vision_count_image_tokens(vision, *tokens);
    long long places = vision->spliced_rows.count;
    long long length = tokens->count + (marks == count ? count * (places - 1) : 0);
    if (marks != count && marks != count * places)
        return FAIL_INPUT(error, "there %s %d image%s, and the prompt has the image token %lld time%s; make them agree",
                          count == 1 ? "is" : "are", count, plural(count), marks, plural(marks));
    if (images.max_tokens && length > images.max_tokens) {
        *images.too_long = true;
        return FAIL_INPUT(error,
                          "this model's maximum context length is %lld tokens, but the prompt has %lld, with %lld for "
                          "each image; send fewer",
                          (long long)images.max_tokens, length, places);
    }
    *tokens = marks == count ? vision_expand_placeholders(pool, vision, *tokens) : *tokens;
    EncoderInput *items = POOL_NEW(pool, EncoderInput, count);
    *exhibits = (EncoderInputs){items, count};
    for (int i = 0; i < count; i++)
        if (!exhibit_read(pool, vision, images, i, &items[i], error))
            return false;
    return vision_assign_placeholders(vision, *tokens, items, count, error);
}
