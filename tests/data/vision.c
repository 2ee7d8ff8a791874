/* An image's patches and its placeholder tokens, on seeded random shapes. */
#include "data/images/vision.h"

#include "core/math/rng.h"
#include "tests/support/suite.h"

SUITE(vision);

enum { CASES = 200, IMAGE_TOKEN = 3 };

Test(vision, each_pixel_of_a_whole_patch_lies_where_a_convolution_reads_it)
{
    for (int i = 0; i < CASES; i++) {
        Rng rng = rng_create("patches", i);
        ImageSize patch = {rng_integer(&rng, 1, 5), rng_integer(&rng, 1, 5)};
        ImageSize size = {rng_integer(&rng, patch.height, 17), rng_integer(&rng, patch.width, 17)};
        Vision vision = {image_processor_default(PROCESSOR_VIT, size), patch};
        float *values = POOL_NEW(test_pool(), float, image_values(size));
        for (int64_t at = 0; at < image_values(size); at++)
            values[at] = (float)(at + 1);
        EncoderInput input = vision_input_from_values(test_pool(), &vision, values);
        int64_t down = size.height / patch.height, across = size.width / patch.width, wrong = 0;
        cr_assert_eq(input.rows, 1 + down * across);
        for (int64_t at = 0; at < image_values(patch); at++)
            wrong += input.features[at] != 0.0f;
        for (int64_t at = 0; at < image_values(size); at++) {
            int64_t x = at % size.width, y = at / size.width % size.height, channel = at / size.width / size.height;
            int64_t row = 1 + y / patch.height * across + x / patch.width;
            int64_t column = (channel * patch.height + y % patch.height) * patch.width + x % patch.width;
            wrong += y < down * patch.height && x < across * patch.width &&
                     input.features[row * image_values(patch) + column] != values[at];
        }
        cr_expect_eq(wrong, 0, "case %d", i);
    }
}

Test(vision, each_image_gets_its_placeholders_even_side_by_side)
{
    for (int i = 0; i < CASES; i++) {
        Rng rng = rng_create("places", i);
        Vision vision = {.spliced_rows = {1, rng_integer(&rng, 1, 6)}, .image_token = IMAGE_TOKEN};
        int32_t ids[20];
        int64_t offsets[COUNT_OF(ids)], images = 0;
        Tokens tokens = {ids, rng_integer(&rng, 0, COUNT_OF(ids))};
        for (int64_t at = 0; at < tokens.count; at++) {
            ids[at] = (int32_t)rng_integer(&rng, 1, IMAGE_TOKEN);
            offsets[images] = at + images * (vision.spliced_rows.count - 1);
            images += ids[at] == IMAGE_TOKEN;
        }
        Tokens expanded = vision_expand_placeholders(test_pool(), &vision, tokens);
        EncoderInput inputs[COUNT_OF(ids) + 1];
        ASSERT_OK(vision_assign_placeholders(&vision, expanded, inputs, images, test_error()));
        for (int64_t image = 0; image < images; image++)
            cr_expect_eq(inputs[image].placeholder_offset, offsets[image], "case %d", i);
        expect_refused(vision_assign_placeholders(&vision, expanded, inputs, images + 1, test_error()), "images need");
    }
}

Test(vision, a_broken_run_of_image_tokens_is_refused)
{
    Vision vision = {.spliced_rows = {1, 2}, .image_token = IMAGE_TOKEN};
    Tokens tokens = {(int32_t[]){IMAGE_TOKEN, IMAGE_TOKEN, IMAGE_TOKEN, 0, IMAGE_TOKEN}, 5};
    expect_refused(vision_assign_placeholders(&vision, tokens, (EncoderInput[2]){0}, 2, test_error()),
                   "must come in runs of 2");
}
