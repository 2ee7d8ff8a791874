/* The digests seen so far, cut to 128 bits, in a hash table in a temporary file. It takes no memory of its own, and 32
 * to 96 bytes of disk for each. */
#pragma once

#include "core/pool.h"
#include "core/sha256.h"

/* A zeroed one is empty. */
typedef struct {
    Pool pool;
    int file;
    int bits; /* of a slot's index */
    int64_t count;
} Seen;

/* Adds the digest, and tells whether it was there already. */
MUST_CHECK bool seen_add(Seen *seen, const Digest *digest, bool *known, Error *error);
