/* Finds and reads the images that a record names. */
#include "data/records/record_images.h"

#include <sys/stat.h>

#include "core/number.h"
#include "data/images/location.h"
#include "data/records/record.h"

const char *image_label_from_folder(Pool *pool, const char *path)
{
    const char *folder = path_parent(pool, path_absolute(pool, path));
    const char *name = strrchr(folder, '/');
    /* Only dots are resolved, since a link's own name is the label. */
    if (!name || strspn(name + 1, ".") == strlen(name + 1))
        name = strrchr(path_resolve(pool, folder), '/');
    return name ? name + 1 : "";
}

/* A value is a list of locations or a single one. Null and an empty string are none. */
static size_t location_count(const json_t *value)
{
    if (json_is_array(value))
        return json_array_size(value);
    bool is_none = !value || json_is_null(value) || (json_is_string(value) && !json_string_length(value));
    return is_none ? 0 : 1;
}

bool record_images_find(Pool *pool, RecordImages *images, const json_t *record, Error *error)
{
    static const char *const keys[] = {"images", "image", "file_name"};
    for (int i = 0; !images->locations.count && i < COUNT_OF(keys); i++) {
        const json_t *value = json_object_get(record, keys[i]);
        for (size_t j = 0; j < location_count(value); j++) {
            const char *location = image_location(json_is_array(value) ? json_array_get(value, j) : value);
            if (!location)
                return FAIL_INPUT(error, "'%s' must be a file's path or a data: URL, or a list of them", keys[i]);
            POOL_APPEND(pool, images->locations.items, images->locations.count, location);
        }
    }
    return true;
}

/* A pipe would block, and could not be read again for the source's version. */
static bool file_check(Pool *pool, const char *folder, const char *location, Error *error)
{
    struct stat status;
    const char *path = image_location_is_url(location) ? NULL : path_expand_user(pool, folder, location);
    return !path || stat(path, &status) != 0 || S_ISREG(status.st_mode) ||
           FAIL_INPUT(error, "%s is not a plain file", path);
}

static bool pixels_read(Pool *pool, RecordImages *images, const char *folder, Error *error)
{
    StringList locations = images->locations;
    int64_t bytes = vision_image_bytes(images->vision);
    if (locations.count * bytes > RECORD_MAX_BYTES)
        return FAIL_INPUT(error, "this record's %d images come to more than the limit of %s; split it", locations.count,
                          number_format_size(RECORD_MAX_BYTES).text);
    int64_t total = locations.count * bytes;
    images->pixels = (Text){POOL_NEW(pool, char, total), total};
    for (int i = 0; i < locations.count; i++)
        if (!file_check(pool, folder, locations.items[i], error) ||
            !image_location_read(&images->vision->processor, folder, locations.items[i],
                                 pool_format(pool, "image %d", i + 1), (uint8_t *)images->pixels.bytes + i * bytes,
                                 error))
            return false;
    return true;
}

static bool label_read(Pool *pool, RecordImages *images, const json_t *record, const char *key, Error *error)
{
    const json_t *label = json_object_get(record, key);
    images->label = NULL;
    if (json_is_integer(label))
        images->label = pool_format(pool, "%lld", (long long)json_integer_value(label));
    else if (json_is_boolean(label))
        images->label = json_is_true(label) ? "true" : "false";
    else if (json_is_string(label))
        images->label = image_location(label);
    if (images->locations.count != 1)
        return FAIL_INPUT(error, "a classifier's record needs one image, as in {\"image\": \"a.jpg\", \"%s\": \"cat\"}",
                          key);
    return images->label ||
           FAIL_INPUT(error,
                      "this record needs '%s' as a string or a whole number; the source's field names another key",
                      key);
}

bool record_images_read_labelled(Pool *pool, RecordImages *images, const json_t *record, const char *key,
                                 MaskedTokens *example, Error *error)
{
    const char *name = images->file->name;
    *example = (MaskedTokens){{POOL_NEW(pool, int32_t, 1), 1}, POOL_NEW(pool, bool, 1)};
    if (!record) {
        POOL_APPEND(pool, images->locations.items, images->locations.count, name);
        images->label = image_label_from_folder(pool, name);
    } else if (!record_images_find(pool, images, record, error) || !label_read(pool, images, record, key, error)) {
        return false;
    }
    json_t *valid = json_own(pool, json_string_lossy(images->label));
    images->label = json_string_value(valid);
    if (!images->label[0] || strlen(images->label) > LABEL_MAX_BYTES)
        return FAIL_INPUT(error, "a label must have from 1 to %d bytes", LABEL_MAX_BYTES);
    return pixels_read(pool, images, record ? path_parent(pool, name) : "", error);
}

bool record_images_splice(Pool *pool, RecordImages *images, const Tokenizer *tokenizer, MaskedTokens *conversation,
                          Error *error)
{
    const Vision *vision = images->vision;
    Tokens tokens = conversation->tokens;
    long long image_tokens = vision_count_image_tokens(vision, tokens);
    int image_count = images->locations.count;
    if (image_tokens != image_count) {
        Text token = tokenizer_id_to_token(tokenizer, vision->image_token);
        return FAIL_INPUT(error, "this record's images number %d, and the %.*s in its text %lld; make them agree",
                          image_count, (int)token.size, token.bytes, image_tokens);
    }
    if (!pixels_read(pool, images, path_parent(pool, images->file->name), error))
        return false;
    int64_t at = tokens_lack_begin(tokenizer, tokens) ? 1 : 0;
    int64_t count = at + tokens.count + image_tokens * (vision->spliced_rows.count - 1);
    MaskedTokens expanded = {{POOL_NEW(pool, int32_t, count), count}, POOL_NEW(pool, bool, count)};
    expanded.tokens.ids[0] = tokenizer->prefix_token_id;
    for (int64_t i = 0; i < tokens.count; i++) {
        bool is_image = tokens.ids[i] == vision->image_token;
        for (int64_t end = at + (is_image ? vision->spliced_rows.count : 1); at < end; at++) {
            expanded.tokens.ids[at] = tokens.ids[i];
            expanded.loss_mask[at] = conversation->loss_mask[i] && !is_image;
        }
    }
    *conversation = expanded;
    return true;
}
