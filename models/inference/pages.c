#include "models/inference/pages.h"

#include <string.h>

#include "core/random.h"

typedef struct Page {
    int32_t holders;
    int32_t earlier, later; /* in the ring of spare pages, in the order in which they will be taken */
    int32_t next_in_bucket;
    Prefix before, through; /* `through` is 0 unless it has a name */
    PageName name;
} Page;

static void ring_insert(Pages *pages, int32_t page, int32_t earlier)
{
    Page *items = pages->items;
    items[page].earlier = earlier;
    items[page].later = items[earlier].later;
    items[items[earlier].later].earlier = page;
    items[earlier].later = page;
    pages->spare++;
}

Pages pages_create(Pool *pool, int64_t count)
{
    Pages pages = {POOL_NEW(pool, Page, count + 1), (int32_t)count, .buckets = POOL_NEW(pool, int32_t, count)};
    pages.items[count].earlier = pages.items[count].later = pages.count;
    for (int32_t page = pages.count - 1; page >= 0; page--) {
        pages.buckets[page] = NO_PAGE;
        ring_insert(&pages, page, pages.count);
    }
    return pages;
}

static int32_t *bucket_of(const Pages *pages, Prefix before, const PageName *name)
{
    uint64_t hash = before;
    for (int i = 0; i < PAGE_ROWS; i++)
        hash = random_bits(hash, (uint64_t)name->ids[i]);
    for (const char *digit = name->exhibits.hex; *digit; digit++)
        hash = random_bits(hash, (uint64_t)*digit);
    return &pages->buckets[hash % (uint64_t)pages->count];
}

int32_t pages_find(const Pages *pages, Prefix *prefix, const PageName *name)
{
    for (int32_t page = *bucket_of(pages, *prefix, name); page != NO_PAGE; page = pages->items[page].next_in_bucket) {
        const Page *item = &pages->items[page];
        if (item->before == *prefix && memcmp(item->name.ids, name->ids, sizeof name->ids) == 0 &&
            strcmp(item->name.exhibits.hex, name->exhibits.hex) == 0) {
            *prefix = item->through;
            return page;
        }
    }
    return NO_PAGE;
}

bool pages_is_held(const Pages *pages, int32_t page)
{
    return pages->items[page].holders > 0;
}

void pages_share(Pages *pages, int32_t page)
{
    Page *item = &pages->items[page];
    if (item->holders++)
        return;
    pages->items[item->earlier].later = item->later;
    pages->items[item->later].earlier = item->earlier;
    pages->spare--;
}

int32_t pages_take(Pages *pages)
{
    ASSERT(pages->spare > 0);
    int32_t page = pages->items[pages->count].later;
    Page *item = &pages->items[page];
    pages_share(pages, page);
    if (!item->through)
        return page;
    int32_t *link = bucket_of(pages, item->before, &item->name);
    while (*link != page)
        link = &pages->items[*link].next_in_bucket;
    *link = item->next_in_bucket;
    item->through = 0;
    return page;
}

void pages_release(Pages *pages, int32_t page)
{
    Page *item = &pages->items[page];
    ASSERT(item->holders > 0);
    if (!--item->holders)
        ring_insert(pages, page, item->through ? pages->items[pages->count].earlier : pages->count);
}

/* A twin that was named first keeps the name. */
void pages_name(Pages *pages, int32_t page, Prefix *prefix, const PageName *name)
{
    if (pages_find(pages, prefix, name) != NO_PAGE)
        return;
    Page *item = &pages->items[page];
    int32_t *bucket = bucket_of(pages, *prefix, name);
    item->name = *name;
    item->before = *prefix;
    item->through = *prefix = ++pages->last_prefix;
    item->next_in_bucket = *bucket;
    *bucket = page;
}
