/* Small files in the cache folder that each remember a digest that took long to compute. A checksum ties each to the
 * last two parts of its path, so one that is damaged or was moved counts as absent. */
#pragma once

#include "core/io/permissions.h"
#include "core/sha256.h"

/* Returns false if the file is absent or fails its check. */
MUST_CHECK bool digest_file_read(const char *path, Digest *digest);

/* A failure to write is ignored, since the digest can be computed again. */
void digest_file_write(const char *path, Permissions permissions, Digest digest);
