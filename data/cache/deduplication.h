/* Exact deduplication: the set of record digests seen so far, shortened to 128 bits, as a hash table in a temporary
 * file. It takes no memory of its own, and 32 to 96 bytes of disk for each record. */
#pragma once

#include "core/memory/pool.h"
#include "core/sha256.h"

/* A zeroed set is empty. */
typedef struct {
    Pool pool;
    int file;
    int bits; /* the table has 2^bits slots */
    int64_t count;
} DedupSet;

/* The start of a record's digest. It is never zero, which marks a free slot. */
typedef unsigned __int128 RecordKey;

RecordKey record_key(const Digest *digest);

MUST_CHECK bool dedup_set_contains(const DedupSet *set, RecordKey key, bool *found, Error *error);

/* Adds the key, and tells whether it was there already. */
MUST_CHECK bool dedup_set_add(DedupSet *set, RecordKey key, bool *found, Error *error);
