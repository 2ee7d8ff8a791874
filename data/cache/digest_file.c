/* A digest file is one line: the digest, and a checksum of it with the file's folder and name. */
#include "data/cache/digest_file.h"

#include "core/text.h"

static Text digest_line(Pool *pool, const char *path, Digest digest)
{
    const char *slash = strrchr(path_parent(pool, path), '/');
    const char *location = pool_format(pool, "%s%s", slash ? slash : "", strrchr(path, '/'));
    Text checked = text_of(pool_format(pool, "%s %s", digest.hex, location + 1));
    return text_of(pool_format(pool, "%s %s\n", digest.hex, sha256_of(checked.bytes, checked.size).hex));
}

bool digest_file_read(const char *path, Digest *digest)
{
    Pool pool = {0};
    Text text;
    Digest stored = {0};
    bool is_valid = file_read(&pool, path, KIB, &text, &(Error){0}) && text.size >= (int64_t)sizeof stored;
    if (is_valid)
        memcpy(stored.hex, text.bytes, sizeof stored - 1);
    is_valid = is_valid && text_equal(text, digest_line(&pool, path, stored));
    if (is_valid)
        *digest = stored;
    pool_free(&pool);
    return is_valid;
}

void digest_file_write(const char *path, Permissions permissions, Digest digest)
{
    Pool pool = {0};
    Error ignored;
    Text text = digest_line(&pool, path, digest);
    if (folder_create(path_parent(&pool, path), &ignored) && file_write_atomic(path, text.bytes, text.size, &ignored))
        permissions_restrict(permissions, path);
    pool_free(&pool);
}
