/* A queue of reads in front of a cache of tiles that evicts the least frequently used. */
#include "models/weights/streaming/expert_cache.h"

enum {
    /* When a tile has been used so often, its parameter's counts are halved, so that old favourites can be evicted. */
    MAX_USES = 64,
    /* Reading further ahead would gain nothing, and would evict tiles that are worth keeping. */
    MAX_READ_AHEAD = 2 * TILE_READER_THREADS,
    NO_SLOT = -1,
};

typedef struct TileUsage {
    int32_t uses;
    int32_t slot; /* that holds the tile, or NO_SLOT */
} TileUsage;

typedef struct ExpertCacheEntry {
    TileUsage *usage;  /* NULL unless the slot holds an expert's tile */
    int64_t filled_at; /* by the cache's clock */
    int pins;          /* the requests that still need the slot */
} ExpertCacheEntry;

typedef struct TileRequest {
    WeightTile tile;
    TileUsage *usage; /* NULL for rows of a table, which are not kept */
    int64_t slot;
} TileRequest;

static int64_t tile_index(const ParameterOffload *offload, int64_t row)
{
    int64_t tiles_per_expert = ceil_div(offload->matrix_rows, offload->tile_rows);
    return row / offload->matrix_rows * tiles_per_expert + row % offload->matrix_rows / offload->tile_rows;
}

static int64_t tile_count(const ParameterOffload *offload)
{
    return tile_index(offload, offload->shard.shape.rows);
}

ExpertCache expert_cache_create(Pool *pool, const OffloadPlan *plan)
{
    ExpertCache cache = {
        .pool = pool,
        .plan = plan,
        .slots = tile_slots_alloc(pool, plan->cache_slots),
        .entries = POOL_NEW(pool, ExpertCacheEntry, plan->cache_slots.count),
        .usage = POOL_NEW(pool, TileUsage *, plan->count),
    };
    for (int i = 0; i < plan->count; i++) {
        const ParameterOffload *offload = &plan->parameters[i];
        if (!(offload->access & ACCESS_EXPERTS) || !offload_is_streamed(offload))
            continue;
        cache.usage[i] = POOL_NEW(pool, TileUsage, tile_count(offload));
        for (int64_t tile = 0; tile < tile_count(offload); tile++)
            cache.usage[i][tile].slot = NO_SLOT;
    }
    return cache;
}

static int64_t entry_uses(const ExpertCacheEntry *entry)
{
    return entry->usage ? entry->usage->uses : -1;
}

/* Of equally used tiles the newest is evicted first, so that a pass through all the experts leaves some cached. */
static bool entry_evicts_before(const ExpertCacheEntry *a, const ExpertCacheEntry *b)
{
    return entry_uses(a) == entry_uses(b) ? a->filled_at > b->filled_at : entry_uses(a) < entry_uses(b);
}

/* Returns NO_SLOT if every slot is pinned. */
static int64_t victim_find(const ExpertCache *cache)
{
    int64_t victim = NO_SLOT;
    for (int64_t slot = 0; slot < cache->plan->cache_slots.count; slot++) {
        const ExpertCacheEntry *entry = &cache->entries[slot];
        if (!entry->pins && (victim == NO_SLOT || entry_evicts_before(entry, &cache->entries[victim])))
            victim = slot;
    }
    return victim;
}

/* Pins a slot for the request, and on a miss starts the read. Returns false if no slot is free. */
static bool request_start(ExpertCache *cache, TileRequest *request)
{
    bool is_hit = request->usage && request->usage->slot != NO_SLOT;
    request->slot = is_hit ? request->usage->slot : victim_find(cache);
    if (request->slot == NO_SLOT)
        return false;
    ExpertCacheEntry *entry = &cache->entries[request->slot];
    if (!is_hit) {
        if (entry->usage)
            entry->usage->slot = NO_SLOT;
        if (request->usage)
            request->usage->slot = (int32_t)request->slot;
        cache->clock++;
        *entry = (ExpertCacheEntry){.usage = request->usage, .filled_at = cache->clock};
        tile_readers_submit(cache->readers, &cache->slots[request->slot], request->tile, true);
    }
    entry->pins++;
    return true;
}

static void requests_start(ExpertCache *cache)
{
    int64_t end = min_i64(cache->count, cache->acquired + MAX_READ_AHEAD);
    while (cache->started < end && request_start(cache, &cache->requests[cache->started]))
        cache->started++;
}

static void last_acquired_unpin(ExpertCache *cache)
{
    if (cache->acquired)
        cache->entries[cache->requests[cache->acquired - 1].slot].pins--;
}

/* Counts a use of an expert's tile and returns its usage. Returns NULL for any other tile. */
static TileUsage *use_record(ExpertCache *cache, Parameter parameter, WeightTile tile)
{
    const ParameterOffload *offload = &cache->plan->parameters[parameter.index];
    TileUsage *tiles = cache->usage[parameter.index];
    if (!tiles)
        return NULL;
    TileUsage *usage = &tiles[tile_index(offload, tile.rows.first)];
    usage->uses++;
    if (usage->uses == MAX_USES)
        for (int64_t i = 0; i < tile_count(offload); i++)
            tiles[i].uses /= 2;
    return usage;
}

void expert_cache_prefetch(ExpertCache *cache, Parameter parameter, WeightTile tile)
{
    bool is_drained = cache->acquired == cache->count;
    if (is_drained) {
        last_acquired_unpin(cache);
        cache->acquired = 0;
        cache->started = 0;
        cache->count = 0;
    }
    if (cache->count == cache->capacity)
        POOL_APPEND(cache->pool, cache->requests, cache->capacity, (TileRequest){0});
    cache->requests[cache->count++] = (TileRequest){.tile = tile, .usage = use_record(cache, parameter, tile)};
    requests_start(cache);
}

const TileSlot *expert_cache_acquire(ExpertCache *cache, WeightTile tile)
{
    last_acquired_unpin(cache);
    requests_start(cache);
    ASSERT(cache->acquired < cache->started);
    const TileRequest *request = &cache->requests[cache->acquired++];
    ASSERT(weight_tiles_equal(request->tile, tile));
    return &cache->slots[request->slot];
}
