/* The image processor gives transformers' pixels and values, and refuses settings that it cannot obey. */
#include "core/math/rng.h"
#include "data/images/processor.h"
#include "data/images/resize.h"
#include "tests/data/support/image_fixtures.h"

SUITE(image_processors);

static const ImageSize default_size = {224, 224};

static Image image_blank(ImageSize size)
{
    return (Image){size, POOL_NEW(test_pool(), uint8_t, image_values(size))};
}

static Image image_processed(const ImageProcessor *processor, Image image)
{
    Image processed = image_blank(processor->model_size);
    memset(processed.pixels, 0xa5, (size_t)image_values(processed.size));
    ASSERT_OK(image_resize_and_crop(processor, "photo", image, processed.pixels, test_error()));
    return processed;
}

static const char *processor_text(const ImageProcessor *processor)
{
    return json_format(test_pool(), json_own(test_pool(), image_processor_write(processor)), JSON_COMPACT);
}

static ImageProcessor processor_of(const Node *settings, ProcessorKind kind, ImageSize size)
{
    ImageProcessor processor;
    ASSERT_OK(image_processor_read(settings, kind, size, &processor, test_error()));
    return processor;
}

static void expect_transformers_results(const ImageProcessor *processor, const Node *results)
{
    int64_t count = image_values(processor->model_size);
    float *values = POOL_NEW(test_pool(), float, count);
    for (int i = 0; i < results->count; i++) {
        const Node *result = results->children[i];
        Image image;
        ASSERT_OK(image_read(test_pool(), path_join(test_pool(), IMAGES "shapes", result->key), &image, test_error()));
        uint8_t *pixels = image_processed(processor, image).pixels;
        image_normalize(processor, pixels, values);
        const char *path = node_path(test_pool(), result);
        cr_expect(digest_matches(pixels, count, result->children[0]), "the pixels of %s differ", path);
        cr_expect(digest_matches(values, count * 4, result->children[1]), "the values of %s differ", path);
    }
}

Test(image_processors, give_the_bits_of_transformers_also_once_written_and_read_again)
{
    const Node *cases = image_cases("processors");
    for (int i = 0; i < cases->count; i++) {
        const Node *example = cases->children[i];
        ImageProcessor processor = processor_of(node_get(example, "settings"), PROCESSOR_VIT, case_size(example));
        expect_transformers_results(&processor, node_get(example, "images"));
        ImageProcessor again = processor_of(yaml_of(processor_text(&processor)), PROCESSOR_CLIP, case_size(example));
        expect_transformers_results(&again, node_get(example, "images"));
        cr_expect_str_eq(processor_text(&again), processor_text(&processor));
    }
}

Test(image_processors, defaults_are_those_of_a_file_that_gives_only_the_size)
{
    static const char *const files[] = {"{size: 30}", "{size: 30, crop_size: 30}", "{size: 30, crop_size: 30}"};
    for (ProcessorKind kind = PROCESSOR_VIT; kind <= PROCESSOR_LLAVA; kind++) {
        ImageSize size = {30, 30};
        ImageProcessor built = image_processor_default(kind, size);
        ImageProcessor absent = processor_of(NULL, kind, size);
        ImageProcessor read = processor_of(yaml_of(files[kind]), kind, size);
        cr_expect_str_eq(processor_text(&built), processor_text(&read));
        cr_expect_str_eq(processor_text(&absent), processor_text(&read));
    }
}

Test(image_processors, the_nested_settings_win_over_the_file_of_their_own)
{
    const Node *settings = yaml_of("{}");
    ASSERT_OK(folder_create("model", test_error()));
    ASSERT_OK(image_processor_find(test_pool(), "model", &settings, test_error()));
    cr_expect_null(settings);
    text_put("model/preprocessor_config.json", "\xef\xbb\xbf{\"resample\": 1}\r\n");
    text_put("model/processor_config.json", "{\"patch_size\": 14}");
    ASSERT_OK(image_processor_find(test_pool(), "model", &settings, test_error()));
    cr_expect_eq(processor_of(settings, PROCESSOR_VIT, default_size).resample, RESAMPLE_LANCZOS);
    text_put("model/processor_config.json", "{\"image_processor\": {\"resample\": 4}}");
    ASSERT_OK(image_processor_find(test_pool(), "model", &settings, test_error()));
    cr_expect_eq(processor_of(settings, PROCESSOR_VIT, default_size).resample, RESAMPLE_BOX);
    text_put("model/processor_config.json", "{");
    expect_refused(image_processor_find(test_pool(), "model", &settings, test_error()), "processor_config.json:1");
}

Test(image_processors, keys_that_change_nothing_are_let_through)
{
    ImageProcessor plain = image_processor_default(PROCESSOR_CLIP, default_size);
    ImageProcessor read =
        processor_of(yaml_of("{processor_class: LlavaProcessor, data_format: channels_first, device: null, pad_size: "
                             "null, use_square_size: false, do_convert_rgb: false, do_pad: true, size: "
                             "{shortest_edge: 224, longest_edge: null}}"),
                     PROCESSOR_CLIP, default_size);
    cr_expect_str_eq(processor_text(&read), processor_text(&plain));
}

Test(image_processors, settings_that_are_wrong_or_lacking_are_refused)
{
    static const struct {
        const char *settings, *error;
    } cases[] = {
        {"[]", "must be a map"},
        {"{image_processor_type: SiglipImageProcessor}", "or LlavaImageProcessor, not 'SiglipImageProcessor'"},
        {"{image_processor_type: LlavaNextImageProcessor}", "not 'LlavaNextImageProcessor'"},
        {"{feature_extractor_type: [a]}", "feature_extractor_type must be a single value"},
        {"{size: {shortest_edge: 224, longest_edge: 400}}", "size must give either height and width or shortest_edge"},
        {"{size: {max_height: 224, max_width: 224}}", "size must give either"},
        {"{size: {height: 224}}", "size must give either"},
        {"{size: [1, 2, 3]}", "size must give either"},
        {"{size: 0}", "size must be at least 1"},
        {"{size: 5000}", "size must be at most 4096"},
        {"{size: 256}", "gives images of 256 x 256 pixels, and the model takes 224 x 224"},
        {"{size: {shortest_edge: 256}}", "gives images of 256 x 256 pixels"},
        {"{do_center_crop: true, crop_size: [200, 224]}", "gives images of 224 x 200 pixels"},
        {"{do_center_crop: true}", "needs a crop_size"},
        {"{do_center_crop: true, crop_size: {shortest_edge: 224}}", "needs a crop_size with height and width"},
        {"{pad_size: {height: 300, width: 300}}", "pad_size is not supported"},
        {"{use_square_size: true}", "use_square_size is not supported"},
        {"{resample: 8}", "resample must be at most 7"},
        {"{do_normalise: false}", "did you mean 'do_normalize'?"},
        {"{image_mean: [0.5]}", "image_mean must have 3 numbers"},
        {"{image_std: [1, 0, 1]}", "image_std[1] must be at least"},
        {"{image_processor_type: LlavaImageProcessor, do_pad: true, image_mean: 128}", "image_mean must be at most 1"},
    };
    ImageProcessor processor;
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_refused(
            image_processor_read(yaml_of(cases[i].settings), PROCESSOR_VIT, default_size, &processor, test_error()),
            cases[i].error);
    expect_refused(image_processor_read(NULL, PROCESSOR_VIT, (ImageSize){5000, 8}, &processor, test_error()),
                   "from 1 to 4096 pixels a side");
}

Test(image_processors, without_resizing_only_images_of_the_models_size_fit)
{
    ImageProcessor processor = processor_of(yaml_of("{do_resize: false}"), PROCESSOR_VIT, (ImageSize){1, 2});
    uint8_t pixels[] = {1, 2, 3, 254, 255, 0};
    cr_expect_arr_eq(image_processed(&processor, (Image){{1, 2}, pixels}).pixels, pixels, sizeof pixels);
    expect_refused(image_resize_and_crop(&processor, "photo", (Image){{2, 1}, pixels}, pixels, test_error()),
                   "photo comes to 1 x 2 pixels and the model takes 2 x 1");
}

/* Built whole, the resized images would take 9 GiB and the padded ones 12. */
Test(image_processors, the_thinnest_images_need_little_memory)
{
    const ImageSize sizes[] = {{1, IMAGE_MAX_SIDE}, {IMAGE_MAX_SIDE, 1}};
    for (int i = 0; i < 2 * COUNT_OF(sizes); i++) {
        ImageProcessor processor = image_processor_default(PROCESSOR_LLAVA, default_size);
        processor.do_pad = i % 2;
        Image image = image_blank(sizes[i / 2]);
        memset(image.pixels, 200, (size_t)image_values(image.size));
        const uint8_t *corner = image_processed(&processor, image).pixels;
        /* With padding, the corner has CLIP's mean colour. */
        const uint8_t expected[2][IMAGE_CHANNELS] = {{200, 200, 200}, {122, 116, 104}};
        cr_expect_arr_eq(corner, expected[processor.do_pad], IMAGE_CHANNELS);
    }
}

/* Centres `image` in a frame of another size and of one colour, cropping it if need be. An odd margin has its larger
 * half first if `late`. */
static Image image_framed(Image image, ImageSize size, const uint8_t *color, bool late)
{
    Image framed = image_blank(size);
    int64_t rows = size.height - image.size.height;
    int64_t columns = size.width - image.size.width;
    for (int64_t y = 0; y < size.height; y++) {
        for (int64_t x = 0; x < size.width; x++) {
            int64_t row = y - (rows + (late && rows > 0)) / 2;
            int64_t column = x - (columns + (late && columns > 0)) / 2;
            bool inside = row >= 0 && row < image.size.height && column >= 0 && column < image.size.width;
            memcpy(framed.pixels + (y * size.width + x) * IMAGE_CHANNELS,
                   inside ? image.pixels + (row * image.size.width + column) * IMAGE_CHANNELS : color, IMAGE_CHANNELS);
        }
    }
    return framed;
}

static ImageSize size_random(Rng *rng)
{
    int64_t height = rng_integer(rng, 1, rng_one_in(rng, 3) ? 3 : 70);
    return (ImageSize){height, rng_integer(rng, 1, rng_one_in(rng, 3) ? 3 : 70)};
}

Test(image_processors, padding_resizing_and_cropping_at_once_equal_the_steps_in_turn)
{
    static const uint8_t black[IMAGE_CHANNELS];
    for (int seed = 0; seed < 500; seed++) {
        Rng rng = rng_create("resizing", seed);
        Image image = image_blank(size_random(&rng));
        for (int64_t i = 0; i < image_values(image.size); i++)
            image.pixels[i] = (uint8_t)(rng_one_in(&rng, 2) ? 255 * (i % 2) : rng_integer(&rng, 0, 255));
        ImageSize margin = size_random(&rng);
        ResizeOptions resize = {.canvas = {image.size.height + margin.height - 1, image.size.width + margin.width - 1},
                                .background = {(uint8_t)seed, 0, 255},
                                .resized = size_random(&rng),
                                .resample = (Resample)(seed % RESAMPLE_COUNT)};
        Image at_once = image_blank(size_random(&rng));
        image_resize(image, resize, at_once);

        Image resized = image_blank(resize.resized);
        image_resize(image_framed(image, resize.canvas, resize.background, false), resize, resized);
        Image in_turn = image_framed(resized, at_once.size, black, true);
        cr_assert_arr_eq(at_once.pixels, in_turn.pixels, (size_t)image_values(at_once.size), "seed %d", seed);
    }
}
