/* The digests seen so far, cut to 128 bits, in a hash table in a temporary file. It takes no memory of its own, and 32
 * to 96 bytes of disk for each. */
#pragma once

#include "core/memory/pool.h"
#include "core/sha256.h"

/* A zeroed one is empty. */
typedef struct {
    Pool pool;
    int file;
    int bits; /* of a slot's index */
    int64_t count;
} DedupSet;

/* The start of a record's digest. It is never zero, which marks a free slot. */
typedef unsigned __int128 RecordKey;

RecordKey record_key(const Digest *digest);

MUST_CHECK bool dedup_set_contains(const DedupSet *seen, RecordKey key, bool *known, Error *error);

/* Adds the key, and tells whether it was there already. */
MUST_CHECK bool dedup_set_add(DedupSet *seen, RecordKey key, bool *known, Error *error);
