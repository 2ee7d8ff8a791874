#include "models/weights/streaming/expert_cache.h"

/* When a tile has been used so often, its layer's counts are halved, so that old favourites can be overtaken. */
enum { MAX_USES = 64 };

typedef struct Standing {
    int32_t uses;
    int32_t slot; /* one more than that which holds it; 0 for none */
} Standing;

typedef struct Tenancy {
    Standing *standing; /* NULL unless the slot holds an expert's tile */
    int64_t since;
    int claims; /* by wishes */
} Tenancy;

typedef struct Wish {
    WeightTile tile;
    Standing *standing;
    int64_t slot;
} Wish;

static int64_t tile_number(const ParameterOffload *portion, int64_t row)
{
    return row / portion->matrix_rows * ceil_div(portion->matrix_rows, portion->tile_rows) +
           row % portion->matrix_rows / portion->tile_rows;
}

ExpertCache expert_cache_create(Pool *pool, const OffloadPlan *division)
{
    ExpertCache picks = {.division = division,
                         .slots = tile_slots_alloc(pool, division->cache_slots),
                         .tenancies = POOL_NEW(pool, Tenancy, division->cache_slots.count),
                         .standings = POOL_NEW(pool, Standing *, division->count),
                         .pool = pool};
    for (int i = 0; i < division->count; i++) {
        const ParameterOffload *portion = &division->parameters[i];
        if (portion->access & ACCESS_EXPERTS && offload_is_streamed(portion))
            picks.standings[i] = POOL_NEW(pool, Standing, tile_number(portion, portion->shard.shape.rows));
    }
    return picks;
}

static int64_t tenancy_uses(const Tenancy *tenancy)
{
    return tenancy->standing ? tenancy->standing->uses : -1;
}

/* Of the slots with the least used tiles the newest, so that a pass through all the experts leaves some. -1 if all are
 * claimed. */
static int64_t slot_to_reuse(const ExpertCache *picks)
{
    const Tenancy *best = NULL;
    for (const Tenancy *next = picks->tenancies; next < picks->tenancies + picks->division->cache_slots.count; next++)
        if (!next->claims && (!best || tenancy_uses(next) < tenancy_uses(best) ||
                              (tenancy_uses(next) == tenancy_uses(best) && next->since > best->since)))
            best = next;
    return best ? best - picks->tenancies : -1;
}

static bool wish_start(ExpertCache *picks, Wish *wish)
{
    bool is_kept = wish->standing && wish->standing->slot;
    wish->slot = is_kept ? wish->standing->slot - 1 : slot_to_reuse(picks);
    if (wish->slot < 0)
        return false;
    Tenancy *tenancy = &picks->tenancies[wish->slot];
    if (!is_kept) {
        if (tenancy->standing)
            tenancy->standing->slot = 0;
        if (wish->standing)
            wish->standing->slot = (int32_t)wish->slot + 1;
        *tenancy = (Tenancy){wish->standing, ++picks->clock};
        tile_readers_submit(picks->readers, &picks->slots[wish->slot], wish->tile, true);
    }
    tenancy->claims++;
    return true;
}

/* Running further ahead would gain nothing, and push out tiles that are worth keeping. */
static void wishes_start(ExpertCache *picks)
{
    while (picks->started < min_i64(picks->count, picks->taken + 2 * (int64_t)TILE_READER_THREADS) &&
           wish_start(picks, &picks->wishes[picks->started]))
        picks->started++;
}

static void last_release(ExpertCache *picks)
{
    if (picks->taken)
        picks->tenancies[picks->wishes[picks->taken - 1].slot].claims--;
}

static Standing *use_count(ExpertCache *picks, Parameter parameter, WeightTile tile)
{
    const ParameterOffload *portion = &picks->division->parameters[parameter.index];
    Standing *standings = picks->standings[parameter.index];
    if (!standings)
        return NULL;
    Standing *standing = &standings[tile_number(portion, tile.rows.first)];
    if (++standing->uses == MAX_USES)
        for (int64_t i = 0; i < tile_number(portion, portion->shard.shape.rows); i++)
            standings[i].uses /= 2;
    return standing;
}

void expert_cache_prefetch(ExpertCache *picks, Parameter parameter, WeightTile tile)
{
    if (picks->taken == picks->count) {
        last_release(picks);
        picks->taken = picks->started = picks->count = 0;
    }
    if (picks->count == picks->room)
        POOL_APPEND(picks->pool, picks->wishes, picks->room, (Wish){0});
    picks->wishes[picks->count++] = (Wish){tile, use_count(picks, parameter, tile)};
    wishes_start(picks);
}

const TileSlot *expert_cache_acquire(ExpertCache *picks, WeightTile tile)
{
    last_release(picks);
    wishes_start(picks);
    ASSERT(picks->taken < picks->started && weight_tiles_equal(picks->wishes[picks->taken].tile, tile));
    return &picks->slots[picks->wishes[picks->taken++].slot];
}
