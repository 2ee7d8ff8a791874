#include "models/inference/proofs/extension.h"

#include <string.h>

HelmTables helm_tables_create(Pool *pool, int64_t blocks, HelmCounts most)
{
    return (HelmTables){.blocks = blocks,
                        .steers = POOL_NEW(pool, SeededRow, most.steers),
                        .mirrors = POOL_NEW(pool, NoiseRow, most.mirrors * blocks),
                        .routes = POOL_NEW(pool, uint32_t, most.routes * blocks)};
}

static int32_t mirrors_find(const HelmTables *tables, HelmCounts *counts, const uint32_t *seeds)
{
    NoiseRow *set = tables->mirrors;
    for (int32_t index = 0; index < counts->mirrors; index++, set += tables->blocks) {
        int64_t same = 0;
        while (same < tables->blocks && set[same].seeds[0] == seeds[same])
            same++;
        if (same == tables->blocks)
            return index;
    }
    for (int64_t block = 0; block < tables->blocks; block++)
        set[block] = (NoiseRow){
            .out_row = counts->mirrors, .rows = 1, .parts = 1, .rounding = DTYPE_F32, .seeds = {seeds[block]}};
    return counts->mirrors++;
}

void helm_tables_add(const HelmTables *tables, HelmCounts *counts, const Helm *helm, Range positions, int32_t first_row)
{
    int32_t mirror = mirrors_find(tables, counts, helm->mirror_seeds);
    int32_t route = helm->route_seeds ? counts->routes++ : NO_ROUTE;
    if (helm->route_seeds)
        memcpy(tables->routes + route * tables->blocks, helm->route_seeds, (size_t)tables->blocks * sizeof(uint32_t));
    for (int32_t i = 0; i < positions.count; i++) {
        SeededRow *steer = &tables->steers[counts->steers++];
        *steer = (SeededRow){.reflector = mirror, .route = route};
        helm->cue(helm, positions.first + i, steer);
        steer->input.out_row = first_row + i;
    }
}
