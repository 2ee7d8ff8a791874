#include "data/cache/digest_file.h"

#include "core/text.h"

static Text note_text(Pool *pool, const char *path, Digest digest)
{
    const char *slash = strrchr(path_parent(pool, path), '/');
    const char *place = pool_format(pool, "%s%s", slash ? slash : "", strrchr(path, '/'));
    Text sealed = text_of(pool_format(pool, "%s %s", digest.hex, place + 1));
    return text_of(pool_format(pool, "%s %s\n", digest.hex, sha256_of(sealed.bytes, sealed.size).hex));
}

bool digest_file_read(const char *path, Digest *digest)
{
    Pool pool = {0};
    Text text;
    Digest noted = {0};
    bool known = file_read(&pool, path, KIB, &text, &(Error){0}) && text.size >= (int64_t)sizeof noted;
    if (known)
        memcpy(noted.hex, text.bytes, sizeof noted - 1);
    known = known && text_equal(text, note_text(&pool, path, noted));
    if (known)
        *digest = noted;
    pool_free(&pool);
    return known;
}

void digest_file_write(const char *path, Permissions permissions, Digest digest)
{
    Pool pool = {0};
    Error unwritable;
    Text text = note_text(&pool, path, digest);
    if (folder_create(path_parent(&pool, path), &unwritable) &&
        file_write_atomic(path, text.bytes, text.size, &unwritable))
        permissions_restrict(permissions, path);
    pool_free(&pool);
}
