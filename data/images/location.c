/* Reads an image from a file or a data: URL. */
#include "data/images/location.h"

#include <strings.h>

#include "core/buffer.h"

bool image_location_is_url(const char *location)
{
    size_t scheme = strspn(location, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789");
    return strncasecmp(location, "data:", strlen("data:")) == 0 || strncmp(location + scheme, "://", 3) == 0;
}

bool image_location_read(const ImageProcessor *processor, const char *folder, const char *location, const char *name,
                         uint8_t *pixels, Error *error)
{
    Pool pool = {0};
    Text bytes;
    Image image;
    bool is_file = folder && !image_location_is_url(location);
    bool ok = false;
    if (is_file) {
        name = path_expand_user(&pool, folder, location);
        ok = image_read(&pool, name, &image, error);
    } else {
        ok = image_url_read(&pool, name, text_of(location), &bytes, error) &&
             image_decode(&pool, name, bytes, &image, error);
    }
    ok = ok && image_resize_and_crop(processor, name, image, pixels, error);
    pool_free(&pool);
    return ok;
}
