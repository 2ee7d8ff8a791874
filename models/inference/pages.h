/* Who holds which page of the cache. A full page is known by its tokens and all those before it, so sequences that
 * begin alike share pages, as in vLLM's prefix caching (Kwon and others). A page that nobody holds keeps its content
 * until it is the one unused for longest. */
#pragma once

#include "core/sha256.h"
#include "models/inference/order.h"

/* Stands for a salt and all the tokens up to the end of some page. It is never given out twice, so the pages that
 * follow one that was reused cannot be found. */
typedef uint64_t Prefix;

/* What comes before a sequence's first page. Those that are given out count from 1, and so lack the top bit. */
static inline Prefix prefix_of_salt(uint64_t salt)
{
    return salt | UINT64_C(1) << 63;
}

enum { NO_PAGE = -1 };

/* All that a page adds to what came before it. */
typedef struct {
    int32_t ids[PAGE_ROWS];
    Digest exhibits; /* if the places of any begin in it, of all so far; else empty */
} PageName;

typedef struct {
    struct Page *items; /* and one more, at which the ring of spare ones starts and ends */
    int32_t count, spare;
    int32_t *buckets;
    Prefix last_prefix;
} Pages;

Pages pages_create(Pool *pool, int64_t count);

/* There must be a spare one. */
int32_t pages_take(Pages *pages);
void pages_release(Pages *pages, int32_t page);

/* The page that has this name after `*prefix`, which then moves on; or NO_PAGE. */
int32_t pages_find(const Pages *pages, Prefix *prefix, const PageName *name);
bool pages_is_held(const Pages *pages, int32_t page);
void pages_share(Pages *pages, int32_t page);

/* Says that a held page has this name after `*prefix`, which moves on. */
void pages_name(Pages *pages, int32_t page, Prefix *prefix, const PageName *name);
