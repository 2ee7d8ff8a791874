#include "models/training/planner/candidates.h"

#include "models/training/planner/layouts.h"
#include "models/training/planner/memory_floor.h"
#include "models/training/planner/parallel_keys.h"

/* A bound must stay below a time that adds the same terms in another order. */
#define BOUND_MARGIN (1.0 - 1e-9)

SearchContext search_context_create(Pool *pool, const World *world, const PlannerInput *input,
                                    const ParallelConfig *near)
{
    return (SearchContext){
        .pool = pool,
        .world = world,
        .input = input,
        .near = near,
        .cache = cost_cache_create(pool, input),
        .fixed_bytes = world_max(world, train_memory_fixed_bytes(input)),
    };
}

bool candidate_filter_admits(CandidateFilter filter, const ParallelConfig *parallel)
{
    return !filter.key || parallel_key_value(filter.key, parallel) != parallel_key_value(filter.key, filter.other);
}

static int doubles_compare(double a, double b)
{
    return (a > b) - (a < b);
}

int candidates_compare(const SearchContext *context, const Candidate *a, const Candidate *b)
{
    if (!candidate_may_fit(context, a) || !candidate_may_fit(context, b))
        return (a->peak_bytes > b->peak_bytes) - (a->peak_bytes < b->peak_bytes);
    if (a->distance != b->distance)
        return doubles_compare(a->distance, b->distance);
    if (!a->idle_ranks != !b->idle_ranks)
        return a->idle_ranks ? 1 : -1;
    return doubles_compare(step_time_total(&a->time), step_time_total(&b->time));
}

static Candidate candidate_create(const SearchContext *context, TrainLayout layout)
{
    return (Candidate){
        .layout = layout,
        .distance = context->near ? parallel_distance(context->near, &layout.parallel) : 0.0,
        .idle_ranks = layout_idle_ranks(context->input->stage, layout.parallel.mesh),
    };
}

/* Collective. It stops at the first rank that needs more than `limit`. */
static void memory_measure(const SearchContext *context, Candidate *candidate, int64_t limit)
{
    int64_t pipeline_ranks = candidate->layout.parallel.mesh.pipeline;
    candidate->memory = POOL_NEW(context->pool, TrainMemory, pipeline_ranks);
    int64_t peak = 0;
    for (int index = 0; index < pipeline_ranks && peak <= limit; index++) {
        candidate->memory[index] = train_memory_measure(context->input, &candidate->layout, index, limit);
        peak = max_i64(peak, train_memory_total(&candidate->memory[index]));
    }
    candidate->peak_bytes = world_max(context->world, peak);
}

static void time_estimate(const SearchContext *context, Candidate *candidate)
{
    const TrainLayout *layout = &candidate->layout;
    candidate->time = cost_model_step_time(context->input, layout, layout_costs_get(context->cache, layout));
}

/* Collective. Measures the memory, with as many of GRPO's samples at once as fit, and estimates the time for those. */
static void memory_fit(const SearchContext *context, Candidate *candidate, int64_t limit)
{
    memory_measure(context, candidate, limit);
    if (candidate_may_fit(context, candidate) || candidate->layout.rollouts.max_sequences <= 1)
        return;
    Candidate one_at_a_time = *candidate;
    one_at_a_time.layout.rollouts.max_sequences = 1;
    memory_measure(context, &one_at_a_time, limit);
    if (!candidate_may_fit(context, &one_at_a_time))
        *candidate = one_at_a_time;
    while (!candidate_may_fit(context, candidate) && layout_halve_rollouts(&candidate->layout))
        memory_measure(context, candidate, limit);
    time_estimate(context, candidate);
}

Candidate candidate_measure(SearchContext *context, TrainLayout layout)
{
    Candidate candidate = candidate_create(context, layout);
    time_estimate(context, &candidate);
    memory_fit(context, &candidate, INT64_MAX);
    return candidate;
}

void candidate_add_replies(SearchContext *context, Candidate *candidate)
{
    candidate->layout.replies = context->input->replies;
    if (candidate->layout.replies.max_sequences)
        memory_measure(context, candidate, INT64_MAX);
}

Candidate mesh_bound(SearchContext *context, MeshShape mesh)
{
    Candidate bound = candidate_create(context, (TrainLayout){.parallel.mesh = mesh});
    bound.time.seconds[TIME_COMPUTE] = BOUND_MARGIN * cost_model_floor(context->input, context->cache, mesh);
    return bound;
}

/* The layouts of a mesh. Those that differ only in their size form a family. */
typedef struct {
    SearchContext *context;
    MeshLayouts layouts;
    int64_t overhead_bytes;
} MeshFamilies;

static MeshFamilies mesh_families(Pool *pool, SearchContext *context, MeshShape mesh)
{
    return (MeshFamilies){
        .context = context,
        .layouts = layouts_enumerate(pool, context->input, mesh),
        .overhead_bytes = context->fixed_bytes + train_memory_communicator_floor(context->input, mesh),
    };
}

static Candidate member_estimate(const MeshFamilies *families, int family, int size)
{
    SearchContext *context = families->context;
    const MeshLayouts *layouts = &families->layouts;
    TrainLayout layout = layout_create(context->input, layouts->configs[family], layouts->sizes[size]);
    LayoutCosts costs = layout_costs_get(context->cache, &layout);
    Candidate candidate = candidate_create(context, layout);
    do
        candidate.peak_bytes = families->overhead_bytes + train_memory_floor(context->input, &candidate.layout, costs);
    while (!candidate_may_fit(context, &candidate) && layout_halve_rollouts(&candidate.layout));
    if (candidate_may_fit(context, &candidate))
        candidate.time = cost_model_step_time(context->input, &candidate.layout, costs);
    return candidate;
}

/* If the smallest member cannot fit, none can. A smaller chunk of logits saves memory, but never time. */
static Candidate family_best_estimate(const MeshFamilies *families, int family, bool *all_may_fit)
{
    const MeshLayouts *layouts = &families->layouts;
    Candidate best = member_estimate(families, family, layouts->size_count - 1);
    if (!candidate_may_fit(families->context, &best))
        return best;
    *all_may_fit = true;
    int64_t fitting_sequences = 0;
    for (int size = 0; size < layouts->size_count - 1; size++) {
        if (layouts->sizes[size].sequences == fitting_sequences)
            continue;
        Candidate member = member_estimate(families, family, size);
        if (candidate_may_fit(families->context, &member))
            fitting_sequences = layouts->sizes[size].sequences;
        else
            *all_may_fit = false;
        if (candidates_compare(families->context, &member, &best) < 0)
            best = member;
    }
    return best;
}

/* Returns whether `config` differs from `other` only by recomputation or FSDP, which save memory at a cost in time, and
 * is no nearer to what was asked. */
static bool only_saves_memory(const SearchContext *context, const ParallelConfig *config, const ParallelConfig *other)
{
    return config->mesh.virtual_stages == other->mesh.virtual_stages && config->mesh.split == other->mesh.split &&
           config->activation_checkpointing >= other->activation_checkpointing &&
           (config->shard == SHARD_FSDP || other->shard == SHARD_ZERO1) &&
           (!context->near || parallel_distance(context->near, config) >= parallel_distance(context->near, other));
}

Candidate mesh_best_estimate(SearchContext *context, MeshShape mesh)
{
    Pool pool = {0};
    MeshFamilies families = mesh_families(&pool, context, mesh);
    Candidate best = {0};
    const ParallelConfig *fitting = NULL; /* the latest family of which every member may fit */
    for (int family = 0; family < families.layouts.config_count; family++) {
        const ParallelConfig *config = &families.layouts.configs[family];
        if (fitting && only_saves_memory(context, config, fitting))
            continue;
        bool all_may_fit = false;
        Candidate candidate = family_best_estimate(&families, family, &all_may_fit);
        if (all_may_fit)
            fitting = config;
        if (family == 0 || candidates_compare(context, &candidate, &best) < 0)
            best = candidate;
    }
    pool_free(&pool);
    return best;
}

/* Collective. If the member does not fit, it also measures the smallest of its family, which is a floor for them all.
 */
static void member_measure(const SearchContext *context, Candidate *family, int size_count, int size)
{
    int64_t limit = context->input->resources->memory;
    Candidate *smallest = &family[size_count - 1];
    memory_fit(context, &family[size], limit);
    if (candidate_may_fit(context, &family[size]) || smallest->memory)
        return;
    memory_fit(context, smallest, limit);
    for (Candidate *member = family; member < smallest; member++)
        member->peak_bytes = max_i64(member->peak_bytes, smallest->peak_bytes);
}

/* Returns the index of the first of the best, or -1. */
static int best_index(const SearchContext *context, const Candidate *candidates, int count, CandidateFilter filter)
{
    int best = -1;
    for (int i = 0; i < count; i++)
        if (candidate_filter_admits(filter, &candidates[i].layout.parallel) &&
            (best < 0 || candidates_compare(context, &candidates[i], &candidates[best]) < 0))
            best = i;
    return best;
}

bool mesh_best_measure(SearchContext *context, MeshShape mesh, CandidateFilter filter, Candidate *best)
{
    Pool pool = {0};
    MeshFamilies families = mesh_families(&pool, context, mesh);
    int sizes = families.layouts.size_count;
    int count = families.layouts.config_count * sizes;
    Candidate *candidates = POOL_NEW(&pool, Candidate, count); /* [family, size] */
    for (int i = 0; i < count; i++)
        candidates[i] = member_estimate(&families, i / sizes, i % sizes);

    int index = best_index(context, candidates, count, filter);
    while (index >= 0 && candidate_may_fit(context, &candidates[index]) && !candidates[index].memory) {
        member_measure(context, &candidates[index - index % sizes], sizes, index % sizes);
        index = best_index(context, candidates, count, filter);
    }
    if (index >= 0)
        *best = candidates[index];
    pool_free(&pool);
    return index >= 0;
}
