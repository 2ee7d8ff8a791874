/* Who holds which page of the cache. A full page is known by its tokens and all those before it, so sequences that
 * begin alike share pages, as in vLLM's prefix caching (Kwon and others). A page that nobody holds keeps its content
 * until it is the one unused for longest. */
#pragma once

#include "core/sha256.h"
#include "models/inference/engine/scheduled_batch.h"

/* Stands for a salt and all the tokens up to the end of some page. It is never given out twice, so the pages that
 * follow one that was reused cannot be found. */
typedef uint64_t PrefixId;

/* What comes before a sequence's first page. Those that are given out count from 1, and so lack the top bit. */
static inline PrefixId prefix_id_of_salt(uint64_t salt)
{
    return salt | UINT64_C(1) << 63;
}

enum { NO_KV_BLOCK = -1 };

/* All that a page adds to what came before it. */
typedef struct {
    int32_t ids[KV_BLOCK_SIZE];
    Digest encoder_digest; /* if the places of any begin in it, of all so far; else empty */
} KvBlockKey;

typedef struct {
    struct Page *blocks; /* and one more, at which the ring of spare ones starts and ends */
    int32_t count, free_count;
    int32_t *buckets;
    PrefixId last_prefix;
} BlockPool;

BlockPool block_pool_create(Pool *pool, int64_t count);

/* There must be a spare one. */
int32_t block_pool_alloc(BlockPool *pages);
void block_pool_release(BlockPool *pages, int32_t page);

/* The page that has this name after `*prefix`, which then moves on; or NO_KV_BLOCK. */
int32_t block_pool_lookup(const BlockPool *pages, PrefixId *prefix, const KvBlockKey *name);
bool block_pool_is_referenced(const BlockPool *pages, int32_t page);
void block_pool_retain(BlockPool *pages, int32_t page);

/* Says that a held page has this name after `*prefix`, which moves on. */
void block_pool_cache(BlockPool *pages, int32_t page, PrefixId *prefix, const KvBlockKey *name);
