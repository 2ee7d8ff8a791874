#include "models/inference/engine/block_pool.h"

#include <string.h>

#include "core/math/random.h"

typedef struct Page {
    int32_t holders;
    int32_t earlier, later; /* in the ring of spare pages, in the order in which they will be taken */
    int32_t next_in_bucket;
    PrefixId before, through; /* `through` is 0 unless it has a name */
    KvBlockKey name;
} Page;

static void ring_insert(BlockPool *pages, int32_t page, int32_t earlier)
{
    Page *items = pages->blocks;
    items[page].earlier = earlier;
    items[page].later = items[earlier].later;
    items[items[earlier].later].earlier = page;
    items[earlier].later = page;
    pages->free_count++;
}

BlockPool block_pool_create(Pool *pool, int64_t count)
{
    BlockPool pages = {
        .blocks = POOL_NEW(pool, Page, count + 1), .count = (int32_t)count, .buckets = POOL_NEW(pool, int32_t, count)};
    pages.blocks[count].earlier = pages.blocks[count].later = pages.count;
    for (int32_t page = pages.count - 1; page >= 0; page--) {
        pages.buckets[page] = NO_KV_BLOCK;
        ring_insert(&pages, page, pages.count);
    }
    return pages;
}

static int32_t *bucket_of(const BlockPool *pages, PrefixId before, const KvBlockKey *name)
{
    uint64_t hash = before;
    for (int i = 0; i < KV_BLOCK_SIZE; i++)
        hash = random_bits(hash, (uint64_t)name->ids[i]);
    for (const char *digit = name->encoder_digest.hex; *digit; digit++)
        hash = random_bits(hash, (uint64_t)*digit);
    return &pages->buckets[hash % (uint64_t)pages->count];
}

int32_t block_pool_lookup(const BlockPool *pages, PrefixId *prefix, const KvBlockKey *name)
{
    for (int32_t page = *bucket_of(pages, *prefix, name); page != NO_KV_BLOCK;
         page = pages->blocks[page].next_in_bucket) {
        const Page *item = &pages->blocks[page];
        if (item->before == *prefix && memcmp(item->name.ids, name->ids, sizeof name->ids) == 0 &&
            strcmp(item->name.encoder_digest.hex, name->encoder_digest.hex) == 0) {
            *prefix = item->through;
            return page;
        }
    }
    return NO_KV_BLOCK;
}

bool block_pool_is_referenced(const BlockPool *pages, int32_t page)
{
    return pages->blocks[page].holders > 0;
}

void block_pool_retain(BlockPool *pages, int32_t page)
{
    Page *item = &pages->blocks[page];
    if (item->holders++)
        return;
    pages->blocks[item->earlier].later = item->later;
    pages->blocks[item->later].earlier = item->earlier;
    pages->free_count--;
}

int32_t block_pool_alloc(BlockPool *pages)
{
    ASSERT(pages->free_count > 0);
    int32_t page = pages->blocks[pages->count].later;
    Page *item = &pages->blocks[page];
    block_pool_retain(pages, page);
    if (!item->through)
        return page;
    int32_t *link = bucket_of(pages, item->before, &item->name);
    while (*link != page)
        link = &pages->blocks[*link].next_in_bucket;
    *link = item->next_in_bucket;
    item->through = 0;
    return page;
}

void block_pool_release(BlockPool *pages, int32_t page)
{
    Page *item = &pages->blocks[page];
    ASSERT(item->holders > 0);
    if (!--item->holders)
        ring_insert(pages, page, item->through ? pages->blocks[pages->count].earlier : pages->count);
}

/* A twin that was named first keeps the name. */
void block_pool_cache(BlockPool *pages, int32_t page, PrefixId *prefix, const KvBlockKey *name)
{
    if (block_pool_lookup(pages, prefix, name) != NO_KV_BLOCK)
        return;
    Page *item = &pages->blocks[page];
    int32_t *bucket = bucket_of(pages, *prefix, name);
    item->name = *name;
    item->before = *prefix;
    item->through = *prefix = ++pages->last_prefix;
    item->next_in_bucket = *bucket;
    *bucket = page;
}
