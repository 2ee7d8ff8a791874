/* What a layout's units cost, and which of them each pipeline rank holds. Most layers cost the same, so units are
 * sorted into kinds, and only the first of each kind is traced. Many layouts share a trace or a pipeline, so both are
 * cached. */
#pragma once

#include "models/training/planner/unit_cost.h"

/* Neighbours on the pipeline axis that hold equally many units of each kind. */
typedef struct {
    Range ranks;
    int *units;         /* [kind]: in all virtual stages of one rank */
    int *longest_stage; /* [kind]: in its virtual stage with the most units */
} RankLoad;

typedef struct {
    const UnitCost *kinds;          /* for the largest micro-batch */
    const int64_t *kv_cache_widths; /* [kind]: as in its units */
    int kind_count;
    const RankLoad *loads;
    int load_count;
    int64_t sequences;     /* in that micro-batch; an interleaved schedule may make them fewer than the layout allows */
    int64_t micro_batches; /* how many each rank runs; some may be short or empty */
} LayoutCosts;

/* Returns what a unit adds to a tensor-parallel rank's KV cache for each token, on average. */
static inline double layout_kv_cache_bytes(const PlannerInput *input, const Mesh *mesh, LayoutCosts costs, int kind)
{
    return (double)(costs.kv_cache_widths[kind] * dtype_size(input->numerics.activation)) / mesh->tensor.size;
}

typedef struct CostCache CostCache;

CostCache *cost_cache_create(Pool *pool, const PlannerInput *input);

LayoutCosts layout_costs_get(CostCache *cache, const TrainLayout *layout);
