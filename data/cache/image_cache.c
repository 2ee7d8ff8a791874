#include "data/cache/image_cache.h"

#include <string.h>

#include "core/math/random.h"

void image_cache_attach(Pool *pool, ImageCache *gallery, Table *table, const Vision *vision)
{
    if (!vision)
        return;
    *gallery = (ImageCache){.vision = vision, .label_indices = json_own(pool, json_object())};
    gallery->pixels = table_column(table, "pixels", COLUMN_TYPE_BYTES);
    gallery->placeholder_offsets = table_column(table, "places", COLUMN_TYPE_INT64);
    gallery->labels = table_column(table, "labels", COLUMN_TYPE_INT32);
    gallery->label_names = table_column(table, "names", COLUMN_TYPE_BYTES);
}

void image_cache_append(ImageCache *gallery, Tokens tokens, int64_t first, Text pixels, Text label)
{
    const Vision *vision = gallery->vision;
    column_append(gallery->pixels, pixels.bytes, pixels.size);
    for (int64_t at = 0; (at = vision_next_placeholder(vision, tokens, at)) < tokens.count;
         at += vision->spliced_rows.count)
        column_append(gallery->placeholder_offsets, &(int64_t){first + at}, 1);
    if (!label.size)
        return;
    if (!json_object_getn(gallery->label_indices, label.bytes, (size_t)label.size)) {
        json_t *number = json_integer((json_int_t)json_object_size(gallery->label_indices));
        json_object_setn_new(gallery->label_indices, label.bytes, (size_t)label.size, number);
        column_append(gallery->label_names, label.bytes, label.size);
        column_append(gallery->label_names, "", 1);
    }
    json_int_t number = json_integer_value(json_object_getn(gallery->label_indices, label.bytes, (size_t)label.size));
    column_append(gallery->labels, &(int32_t){(int32_t)number}, 1);
}

bool image_cache_open(Pool *pool, ImageCache *gallery, Error *error)
{
    if (!gallery->vision)
        return true;
    int64_t size = column_size(gallery->label_names);
    char *names = POOL_NEW(pool, char, size + 1);
    if (!column_read(gallery->label_names, (Range){0, size}, names, error))
        return false;
    for (const char *name = names; name < names + size; name += strlen(name) + 1)
        POOL_APPEND(pool, gallery->label_list.items, gallery->label_list.count, name);
    gallery->class_ids = POOL_NEW(pool, int32_t, gallery->label_list.count);
    return true;
}

/* A classifier's tokens stand for its images in a fixed random order, so that the share that is held out comes from
 * every class however the files are sorted. */
static int64_t example_at(const ImageCache *gallery, int64_t token)
{
    return (int64_t)random_permute(random_key(0, "examples"), (uint64_t)column_size(gallery->placeholder_offsets),
                                   (uint64_t)token);
}

static bool pixels_read(const ImageCache *gallery, int64_t image, uint8_t *pixels, Error *error)
{
    int64_t bytes = vision_image_bytes(gallery->vision);
    return column_read(gallery->pixels, (Range){image * bytes, bytes}, pixels, error);
}

static bool label_read(const ImageCache *gallery, int64_t image, int32_t *label, Error *error)
{
    return column_read(gallery->labels, (Range){image, 1}, label, error) &&
           (range_contains((Range){0, gallery->label_list.count}, *label) ||
            FAIL_RUN(error, "a token cache has a label without a name; delete its folder to have it built again"));
}

bool image_cache_hash(const ImageCache *gallery, Range tokens, Sha256 *hash, Error *error)
{
    const Vision *vision = gallery->vision;
    if (!vision)
        return true;
    Pool pool = {0};
    const char *identity = json_format(&pool, json_own(&pool, vision_identity(vision)), JSON_COMPACT | JSON_SORT_KEYS);
    sha256_update(hash, identity, (int64_t)strlen(identity));
    uint8_t *pixels = POOL_NEW(&pool, uint8_t, vision_image_bytes(vision));
    int64_t first = 0;
    int64_t end = 0;
    bool ok = column_count_below(gallery->placeholder_offsets, tokens.first, &first, error) &&
              column_count_below(gallery->placeholder_offsets, range_end(tokens), &end, error);
    for (int64_t i = first; ok && i < end; i++) {
        int64_t image = vision_is_classifier(vision) ? example_at(gallery, i) : i;
        int32_t label = 0;
        ok = pixels_read(gallery, image, pixels, error) &&
             (!vision_is_classifier(vision) || label_read(gallery, image, &label, error));
        const char *name = ok && vision_is_classifier(vision) ? gallery->label_list.items[label] : "";
        sha256_update(hash, pixels, vision_image_bytes(vision));
        sha256_update(hash, name, (int64_t)strlen(name) + 1);
    }
    pool_free(&pool);
    return ok;
}

bool image_cache_count_images(const ImageCache *gallery, const Column *ids, Range tokens, int64_t *count, Error *error)
{
    *count = 1;
    if (vision_is_classifier(gallery->vision))
        return true;
    Pool pool = {0};
    Tokens read = {POOL_NEW(&pool, int32_t, tokens.count), tokens.count};
    bool ok = column_read(ids, tokens, read.ids, error);
    *count = vision_count_image_tokens(gallery->vision, read) / gallery->vision->spliced_rows.count;
    pool_free(&pool);
    return ok;
}

/* Appends the exhibits of the conversation that lies at `held` in a row of ids. */
static bool exhibits_read(Pool *pool, const ImageCache *gallery, Tokens row, Range held, int64_t image,
                          EncoderInputs *exhibits, Error *error)
{
    const Vision *vision = gallery->vision;
    uint8_t *pixels = POOL_NEW(pool, uint8_t, vision_image_bytes(vision));
    EncoderInput *items = (EncoderInput *)exhibits->items;
    row.count = range_end(held);
    for (int64_t at = held.first; (at = vision_next_placeholder(vision, row, at)) < row.count;
         at += vision->spliced_rows.count) {
        if (!pixels_read(gallery, image, pixels, error))
            return false;
        EncoderInput exhibit = vision_input_from_pixels(pool, vision, pixels);
        exhibit.placeholder_offset = at;
        exhibit.index = image++;
        POOL_APPEND(pool, items, exhibits->count, exhibit);
        exhibits->items = items;
    }
    return true;
}

static bool example_find(const ImageCache *gallery, int64_t token, int64_t *image, int32_t *target, Error *error)
{
    int32_t label = 0;
    *image = example_at(gallery, token);
    if (!label_read(gallery, *image, &label, error))
        return false;
    *target = gallery->class_ids[label];
    return true;
}

bool image_cache_fill_row(const ImageCache *gallery, const Range *members, int64_t count, Batch *batch, int64_t row,
                          Error *error)
{
    Pool pool = {0};
    Tokens ids = {batch->input_ids + row * batch->shape.sequence_length, batch->shape.sequence_length};
    EncoderInputs exhibits = {0};
    Range held = {0};
    bool ok = true;
    for (const Range *member = members; ok && member < members + count; member++) {
        int64_t image = 0;
        held = (Range){range_end(held), member->count};
        ok = (vision_is_classifier(gallery->vision)
                  ? example_find(gallery, member->first, &image, batch->targets + row, error)
                  : column_count_below(gallery->placeholder_offsets, member->first, &image, error)) &&
             exhibits_read(&pool, gallery, ids, held, image, &exhibits, error);
    }
    batch_fill_encoder_inputs(batch, row, exhibits);
    pool_free(&pool);
    return ok;
}
