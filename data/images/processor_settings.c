/* Reads and writes an image processor's settings in transformers' files, such as preprocessor_config.json. */
#include <string.h>

#include "core/config/fields.h"
#include "data/images/processor.h"
#include "data/images/resize.h"

#define TYPE_KEY "image_processor_type"
#define SQUARE_KEY "default_to_square"
#define CLIP_MEAN 0.48145466, 0.4578275, 0.40821073
#define CLIP_STD 0.26862954, 0.26130258, 0.27577711

enum { DEFAULT_SIDE = 224, MAX_MAGNITUDE = 1000000 };

static const char *const kind_names[] = {
    [PROCESSOR_VIT] = "ViT", [PROCESSOR_CLIP] = "CLIP", [PROCESSOR_LLAVA] = "Llava"};

/* The settings with several spellings are read in a second step. */
typedef struct {
    ImageProcessor processor;
    bool default_to_square;
    const Node *size, *crop_size, *image_mean, *image_std;
} ProcessorSettings;

#define SETTING(key, type) FIELD(#key, type, offsetof(ProcessorSettings, processor.key))
#define NODE_SETTING(key) FIELD(#key, FIELD_NODE, offsetof(ProcessorSettings, key))

/* do_convert_rgb changes nothing, since images are RGB once they are read. */
static const Field setting_fields[] = {
    {SETTING(do_pad, FIELD_BOOLEAN)},
    {SETTING(do_resize, FIELD_BOOLEAN)},
    {NODE_SETTING(size)},
    {FIELD(SQUARE_KEY, FIELD_BOOLEAN, offsetof(ProcessorSettings, default_to_square))},
    {SETTING(resample, FIELD_INTEGER), .max = RESAMPLE_COUNT - 1},
    {SETTING(do_center_crop, FIELD_BOOLEAN)},
    {NODE_SETTING(crop_size)},
    {SETTING(do_rescale, FIELD_BOOLEAN)},
    {SETTING(rescale_factor, FIELD_REAL), .max = MAX_MAGNITUDE},
    {SETTING(do_normalize, FIELD_BOOLEAN)},
    {NODE_SETTING(image_mean)},
    {NODE_SETTING(image_std)},
    {0},
};

typedef struct {
    int64_t height, width, shortest_edge;
} Sides;

#define SIDE(key) FIELD(#key, FIELD_INTEGER, offsetof(Sides, key)), .min = 1, .max = PROCESSOR_MAX_SIDE

static const Field side_fields[] = {{SIDE(height)}, {SIDE(width)}, {SIDE(shortest_edge)}, {0}};

ImageProcessor image_processor_default(ProcessorKind kind, ImageSize model_size)
{
    ImageProcessor processor = {.kind = kind,
                                .model_size = model_size,
                                .do_resize = true,
                                .do_rescale = true,
                                .rescale_factor = 1.0 / 255,
                                .do_normalize = true,
                                .image_mean = {CLIP_MEAN},
                                .image_std = {CLIP_STD}};
    if (kind == PROCESSOR_VIT) {
        processor.size = model_size;
        processor.resample = RESAMPLE_BILINEAR;
        for (int channel = 0; channel < IMAGE_CHANNELS; channel++)
            processor.image_mean[channel] = processor.image_std[channel] = 0.5;
    } else {
        processor.shortest_edge = max_i64(model_size.height, model_size.width);
        processor.resample = RESAMPLE_BICUBIC;
        processor.do_center_crop = true;
        processor.crop_size = model_size;
    }
    return processor;
}

bool image_processor_find(Pool *pool, const char *folder, const Node **settings, Error *error)
{
    const char *outer = path_join(pool, folder, "processor_config.json");
    const char *own = path_join(pool, folder, IMAGE_PROCESSOR_FILE);
    Node *root = NULL;
    if (!path_is_absent(outer) && !json_read(pool, outer, &root, error))
        return false;
    *settings = node_get(root, "image_processor");
    if (*settings || path_is_absent(own))
        return true;
    if (!json_read(pool, own, &root, error))
        return false;
    *settings = root;
    return true;
}

static bool kind_read(const Node *settings, ProcessorKind *kind, Error *error)
{
    static const char *const endings[] = {"ImageProcessor", "ImageProcessorFast", "ImageProcessorPil",
                                          "FeatureExtractor"};
    const Node *type = node_get(settings, node_get(settings, TYPE_KEY) ? TYPE_KEY : "feature_extractor_type");
    const char *name = NULL;
    if (!type || !field_read(type, &(Field){TYPE_KEY, FIELD_STRING}, &name, error))
        return !type;
    for (int i = 0; i < COUNT_OF(kind_names); i++) {
        size_t length = strlen(kind_names[i]);
        for (int j = 0; j < COUNT_OF(endings); j++) {
            if (strncmp(name, kind_names[i], length) == 0 && strcmp(name + length, endings[j]) == 0) {
                *kind = (ProcessorKind)i;
                return true;
            }
        }
    }
    return FAIL_NODE(type, error, "must be ViTImageProcessor, CLIPImageProcessor or LlavaImageProcessor, not '%s'",
                     name);
}

/* Refuses the settings that would change the pixels, and that MINX does not have. */
static bool unsupported_check(const Node *settings, Error *error)
{
    static const char *const unsupported[] = {"pad_size", "use_square_size"};
    for (int i = 0; i < COUNT_OF(unsupported); i++) {
        const Node *node = node_get(settings, unsupported[i]);
        if (node && (node->kind != NODE_SCALAR || strcmp(node->text, "false") != 0))
            return FAIL_NODE(node, error, "is not supported; say the same with size and crop_size");
    }
    return true;
}

/* Reads a map, [height, width], or one number: a square's side if `square`, and else the shortest edge. */
static bool sides_read(const Node *node, bool square, Sides *sides, Error *error)
{
    *sides = (Sides){0};
    if (node->kind == NODE_SCALAR || (node->kind == NODE_LIST && node->count == 2)) {
        const Node *height = node->count ? node->children[0] : node;
        const Node *width = node->count ? node->children[1] : node;
        if (!square && node->kind == NODE_SCALAR)
            return field_read(node, &side_fields[2], sides, error);
        return field_read(height, &side_fields[0], sides, error) && field_read(width, &side_fields[1], sides, error);
    }
    /* transformers may write the keys that it leaves unused, as nulls. */
    int given = 0;
    for (int i = 0; i < node->count; i++)
        given += node->children[i]->kind != NODE_NULL;
    for (const Field *field = side_fields; field->key; field++)
        if (node_get(node, field->key) && !field_read(node_get(node, field->key), field, sides, error))
            return false;
    return (sides->shortest_edge ? given == 1 : given == 2 && sides->height && sides->width) ||
           FAIL_NODE(node, error, "must give either height and width or shortest_edge, and nothing else");
}

static bool sizes_read(ProcessorSettings *settings, Error *error)
{
    ImageProcessor *processor = &settings->processor;
    Sides sides;
    if (settings->size && processor->do_resize) {
        if (!sides_read(settings->size, settings->default_to_square, &sides, error))
            return false;
        processor->size = (ImageSize){sides.height, sides.width};
        processor->shortest_edge = sides.shortest_edge;
    }
    if (settings->crop_size && processor->do_center_crop) {
        if (!sides_read(settings->crop_size, true, &sides, error))
            return false;
        processor->crop_size = (ImageSize){sides.height, sides.width};
    }
    return true;
}

/* Reads one number for all channels, or one for each. */
static bool channels_read(const Node *node, double min, double max, double *values, Error *error)
{
    const Field field = {.key = "channel", .type = FIELD_REAL, .min = min, .max = max};
    if (node && node->kind == NODE_LIST && node->count != IMAGE_CHANNELS)
        return FAIL_NODE(node, error, "must have %d numbers, for red, green and blue, not %d", IMAGE_CHANNELS,
                         node->count);
    for (int i = 0; node && i < IMAGE_CHANNELS; i++)
        if (!field_read(node->kind == NODE_LIST ? node->children[i] : node, &field, &values[i], error))
            return false;
    return true;
}

static bool output_size_check(const Node *settings, const ImageProcessor *processor, Error *error)
{
    if (processor->do_center_crop && !processor->crop_size.height)
        return FAIL_NODE(settings, error, "needs a crop_size with height and width, since do_center_crop is on");
    ImageSize wanted = processor->model_size;
    ImageSize size = processor->do_resize ? processor->size : wanted;
    if (processor->do_center_crop)
        size = processor->crop_size;
    if (!size.height && processor->shortest_edge != min_i64(wanted.height, wanted.width))
        size = (ImageSize){processor->shortest_edge, processor->shortest_edge};
    return !size.height || (size.height == wanted.height && size.width == wanted.width) ||
           FAIL_NODE(settings, error, "gives images of %lld x %lld pixels, and the model takes %lld x %lld",
                     (long long)size.width, (long long)size.height, (long long)wanted.width, (long long)wanted.height);
}

bool image_processor_read(const Node *settings, ProcessorKind kind, ImageSize model_size, ImageProcessor *processor,
                          Error *error)
{
    if (min_i64(model_size.height, model_size.width) < 1 ||
        max_i64(model_size.height, model_size.width) > PROCESSOR_MAX_SIDE)
        return FAIL_INPUT(error, "a model's images must have from 1 to %d pixels a side, not %lld x %lld",
                          PROCESSOR_MAX_SIDE, (long long)model_size.width, (long long)model_size.height);
    if (!kind_read(settings, &kind, error) || !unsupported_check(settings, error))
        return false;
    /* What a file leaves out has transformers' default, whatever the model's size. */
    ProcessorSettings read = {
        .processor = image_processor_default(kind, settings ? (ImageSize){DEFAULT_SIDE, DEFAULT_SIDE} : model_size),
        .default_to_square = kind == PROCESSOR_VIT};
    if (!fields_read_lenient(settings, setting_fields, &read, error) || !sizes_read(&read, error))
        return false;
    *processor = read.processor;
    processor->model_size = model_size;
    /* The other kinds pad to the largest image of a batch, and here all have one size. */
    processor->do_pad &= kind == PROCESSOR_LLAVA;
    /* The mean is also the padding's colour. */
    double min_mean = processor->do_pad ? 0 : -MAX_MAGNITUDE;
    double max_mean = processor->do_pad ? 1 : MAX_MAGNITUDE;
    return channels_read(read.image_mean, min_mean, max_mean, processor->image_mean, error) &&
           channels_read(read.image_std, 1.0 / MAX_MAGNITUDE, MAX_MAGNITUDE, processor->image_std, error) &&
           output_size_check(settings, processor, error);
}

static json_t *channels_write(const double *values)
{
    return json_pack("[f,f,f]", values[0], values[1], values[2]);
}

json_t *image_processor_write(const ImageProcessor *processor)
{
    Sides size = {processor->size.height, processor->size.width, processor->shortest_edge};
    Sides crop_size = {processor->crop_size.height, processor->crop_size.width};
    json_t *object = fields_to_json(setting_fields, &(ProcessorSettings){*processor});
    json_object_del(object, SQUARE_KEY);
    if (processor->do_resize)
        json_object_set_new(object, "size", fields_to_json(side_fields, &size));
    if (processor->do_center_crop)
        json_object_set_new(object, "crop_size", fields_to_json(side_fields, &crop_size));
    json_object_set_new(object, "image_mean", channels_write(processor->image_mean));
    json_object_set_new(object, "image_std", channels_write(processor->image_std));
    json_object_set_new(object, "do_convert_rgb", json_true());
    json_object_set_new(object, TYPE_KEY, json_sprintf("%sImageProcessor", kind_names[processor->kind]));
    return object;
}
