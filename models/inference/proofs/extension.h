/* A helm steers one sequence (models/nn/steering.h). The sequence has positions but no tokens: the helm says what goes
 * in at each, and reads the state that comes out of the final norm. The output head is not run for it. */
#pragma once

#include "core/memory/pool.h"
#include "kernels/ops.h"

typedef struct Helm Helm;

struct Helm {
    const uint32_t *mirror_seeds; /* for each block */
    const uint32_t *route_seeds;  /* likewise; or NULL, for the model's own routing */
    int64_t first_read;           /* a position within the prompt */

    /* Sets the input, but for its place, and the step. A position after the prompt is asked for only once the one
     * before has been read, and any may be asked for again. */
    void (*cue)(const Helm *helm, int64_t position, SeededRow *steer);
    /* Once for each position from `first_read`; for those of the prompt, on several threads at once. Giving false fails
     * the request. */
    bool (*read)(Helm *helm, int64_t position, const float *state);
};

typedef struct {
    int32_t steers, mirrors, routes;
} HelmCounts;

/* The steering of one order. Helms with the same mirrors share a set. */
typedef struct {
    int64_t blocks;
    SeededRow *steers;
    NoiseRow *mirrors; /* [set][block] */
    uint32_t *routes;
} HelmTables;

HelmTables helm_tables_create(Pool *pool, int64_t blocks, HelmCounts most);

/* Steers some positions, which take the order's rows from `first_row` on. */
void helm_tables_add(const HelmTables *tables, HelmCounts *counts, const Helm *helm, Range positions,
                     int32_t first_row);
