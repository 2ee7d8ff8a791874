#include "models/training/planner/layout_costs.h"

#include <search.h>
#include <string.h>

typedef struct {
    int count;
    int *kind_of_unit;        /* [unit] */
    int *first_unit;          /* [kind] */
    int64_t *kv_cache_widths; /* [kind] */
} UnitKinds;

typedef struct {
    TraceShape shape;
    UnitCost *kinds;
} Trace;

typedef struct {
    MeshShape shape; /* only its pipeline counts */
    RankLoad *loads;
    int load_count;
} Pipeline;

struct CostCache {
    Pool *pool;
    const PlannerInput *input;
    UnitKinds kinds;
    void *traces; /* a tree for tsearch, since there may be thousands */
    Pipeline *pipelines;
    int pipeline_count;
};

/* Units are taken to be alike on every layout if they cost the same for one sequence on one rank. */
static UnitKinds unit_kinds_find(Pool *pool, const PlannerInput *input)
{
    int count = input->model->unit_count;
    UnitKinds kinds = {
        .kind_of_unit = POOL_NEW(pool, int, count),
        .first_unit = POOL_NEW(pool, int, count),
        .kv_cache_widths = POOL_NEW(pool, int64_t, count),
    };
    int *units = POOL_NEW(pool, int, count);
    UnitCost *costs = POOL_NEW(pool, UnitCost, count);
    for (int unit = 0; unit < count; unit++)
        units[unit] = unit;
    TraceShape one_rank = {
        .tensor = 1,
        .context = 1,
        .expert = 1,
        .sequences = 1,
        .chunk_logits = INT64_MAX,
        .activation_checkpointing = ACTIVATION_CHECKPOINT_NONE,
    };
    units_trace(input, one_rank, units, count, costs);
    for (int unit = 0; unit < count; unit++) {
        int kind = 0;
        // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): a UnitCost is doubles alone, none of them NaN
        while (kind < kinds.count && memcmp(&costs[kinds.first_unit[kind]], &costs[unit], sizeof *costs) != 0)
            kind++;
        if (kind == kinds.count)
            kinds.first_unit[kinds.count++] = unit;
        kinds.kind_of_unit[unit] = kind;
        kinds.kv_cache_widths[kind] = input->model->units[unit].kv_cache_width;
    }
    return kinds;
}

/* A trace belongs to the pool, and only the tree's own nodes are freed. */
static void trace_keep(void *trace)
{
}

static void traces_release(void *cache)
{
    tdestroy(((CostCache *)cache)->traces, trace_keep);
}

CostCache *cost_cache_create(Pool *pool, const PlannerInput *input)
{
    CostCache *cache = POOL_NEW(pool, CostCache, 1);
    *cache = (CostCache){.pool = pool, .input = input, .kinds = unit_kinds_find(pool, input)};
    pool_defer(pool, traces_release, cache);
    return cache;
}

static int traces_compare(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(TraceShape));
}

static const Trace *trace_get(CostCache *cache, TraceShape shape)
{
    Trace *const *found = (Trace *const *)tfind(&shape, &cache->traces, traces_compare);
    if (found)
        return *found;
    Trace *trace = POOL_NEW(cache->pool, Trace, 1);
    *trace = (Trace){shape, POOL_NEW(cache->pool, UnitCost, cache->kinds.count)};
    units_trace(cache->input, shape, cache->kinds.first_unit, cache->kinds.count, trace->kinds);
    ASSERT(tsearch(trace, &cache->traces, traces_compare));
    return trace;
}

static void kinds_count(const UnitKinds *kinds, Range units, int *counts)
{
    for (int64_t unit = units.first; unit < range_end(units); unit++)
        counts[kinds->kind_of_unit[unit]]++;
}

static RankLoad rank_load_count(const CostCache *cache, const Mesh *mesh, int rank)
{
    RankLoad load = {
        .ranks = {rank, 1},
        .units = POOL_NEW(cache->pool, int, cache->kinds.count),
        .longest_stage = POOL_NEW(cache->pool, int, cache->kinds.count),
    };
    Range longest = {0};
    for (int stage = 0; stage < mesh->virtual_stages; stage++) {
        Range units = placement_stage_units(cache->input->model, mesh, rank, stage);
        kinds_count(&cache->kinds, units, load.units);
        if (units.count > longest.count)
            longest = units;
    }
    kinds_count(&cache->kinds, longest, load.longest_stage);
    return load;
}

static Pipeline pipeline_count_loads(const CostCache *cache, MeshShape shape)
{
    Mesh mesh = mesh_create(shape, 0, NULL);
    size_t bytes = (size_t)cache->kinds.count * sizeof(int);
    Pipeline pipeline = {.shape = shape};
    for (int rank = 0; rank < mesh.pipeline.size; rank++) {
        RankLoad load = rank_load_count(cache, &mesh, rank);
        RankLoad *previous = pipeline.load_count ? &pipeline.loads[pipeline.load_count - 1] : NULL;
        if (previous && memcmp(previous->units, load.units, bytes) == 0 &&
            memcmp(previous->longest_stage, load.longest_stage, bytes) == 0)
            previous->ranks.count++;
        else
            POOL_APPEND(cache->pool, pipeline.loads, pipeline.load_count, load);
    }
    return pipeline;
}

static const Pipeline *pipeline_get(CostCache *cache, MeshShape shape)
{
    for (int i = 0; i < cache->pipeline_count; i++) {
        const MeshShape *known = &cache->pipelines[i].shape;
        if (known->pipeline == shape.pipeline && known->virtual_stages == shape.virtual_stages &&
            known->split == shape.split)
            return &cache->pipelines[i];
    }
    POOL_APPEND(cache->pool, cache->pipelines, cache->pipeline_count, pipeline_count_loads(cache, shape));
    return &cache->pipelines[cache->pipeline_count - 1];
}

LayoutCosts layout_costs_get(CostCache *cache, const TrainLayout *layout)
{
    MeshShape shape = layout->parallel.mesh;
    Mesh mesh = mesh_create(shape, 0, NULL);
    int64_t micro_batches = executor_micro_batch_count(layout->executor, &mesh);
    int64_t local_sequences = ceil_div(layout->executor.shape.batch_size, shape.data);
    TraceShape largest = {
        .tensor = shape.tensor,
        .context = shape.context,
        .expert = shape.expert,
        .sequences = ceil_div(local_sequences, micro_batches),
        .chunk_logits = layout->executor.chunk_logits,
        .sequence = shape.sequence,
        .activation_checkpointing = layout->executor.activation_checkpointing,
    };
    const Pipeline *pipeline = pipeline_get(cache, shape);
    return (LayoutCosts){
        .kinds = trace_get(cache, largest)->kinds,
        .kv_cache_widths = cache->kinds.kv_cache_widths,
        .kind_count = cache->kinds.count,
        .loads = pipeline->loads,
        .load_count = pipeline->load_count,
        .sequences = largest.sequences,
        .micro_batches = micro_batches,
    };
}
