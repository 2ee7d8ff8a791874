/* Digests that took long to compute, kept in the cache. Each is sealed to the last two parts of its path, so one that
 * is damaged or comes from another place counts as absent. */
#pragma once

#include "core/io/permissions.h"
#include "core/sha256.h"

MUST_CHECK bool digest_file_read(const char *path, Digest *digest);

/* It is no error if it cannot be kept. */
void digest_file_write(const char *path, Permissions permissions, Digest digest);
