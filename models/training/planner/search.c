/* Branch and bound over the meshes. A bound on a mesh's time costs almost nothing, an estimate of its layouts more, and
 * measuring their memory most. So each is taken only for a mesh that could still be the best. */
#include "models/training/planner/search.h"

#include <stdlib.h>
#include <string.h>

#include "core/number.h"
#include "models/training/planner/candidates.h"
#include "models/training/planner/layouts.h"
#include "models/training/planner/parallel_keys.h"

typedef struct {
    Candidate bound;
    Candidate *best; /* NULL until it is estimated */
} MeshEntry;

typedef struct {
    SearchContext context;
    MeshEntry **ranking; /* by their bounds */
    int count;
} LayoutSearch;

/* Of two equal meshes the one that was enumerated first wins, which is the simpler one. */
static int bounds_compare(const void *left, const void *right, void *context)
{
    const MeshEntry *a = *(MeshEntry *const *)left;
    const MeshEntry *b = *(MeshEntry *const *)right;
    int order = candidates_compare(context, &a->bound, &b->bound);
    return order ? order : (a > b) - (a < b);
}

static LayoutSearch search_create(Pool *pool, const World *world, const PlannerInput *input, const ParallelConfig *near)
{
    MeshShapes meshes = meshes_enumerate(pool, input);
    LayoutSearch search = {
        .context = search_context_create(pool, world, input, near),
        .ranking = POOL_NEW(pool, MeshEntry *, meshes.count),
        .count = meshes.count,
    };
    MeshEntry *entries = POOL_NEW(pool, MeshEntry, meshes.count);
    for (int i = 0; i < meshes.count; i++) {
        entries[i].bound = mesh_bound(&search.context, meshes.items[i]);
        search.ranking[i] = &entries[i];
    }
    qsort_r((void *)search.ranking, (size_t)search.count, sizeof(MeshEntry *), bounds_compare, &search.context);
    return search;
}

/* Returns the mesh that is best by what is known so far, or NULL if the filter admits none. */
static MeshEntry *leader_find(LayoutSearch *search, CandidateFilter filter)
{
    SearchContext *context = &search->context;
    MeshEntry *leader = NULL;
    for (int i = 0; i < search->count; i++) {
        MeshEntry *entry = search->ranking[i];
        if (leader && candidates_compare(context, leader->best, &entry->bound) < 0)
            break;
        if (!candidate_filter_admits(filter, &entry->bound.layout.parallel))
            continue;
        if (!entry->best) {
            entry->best = POOL_NEW(context->pool, Candidate, 1);
            *entry->best = mesh_best_estimate(context, entry->bound.layout.parallel.mesh);
        }
        int order = leader ? candidates_compare(context, entry->best, leader->best) : -1;
        if (order < 0 || (order == 0 && entry < leader))
            leader = entry;
    }
    return leader;
}

/* The filter's key must be one that a mesh fixes. */
static bool best_find(LayoutSearch *search, CandidateFilter filter, Candidate *best)
{
    MeshEntry *leader = leader_find(search, filter);
    while (leader && candidate_may_fit(&search->context, leader->best) && !leader->best->memory) {
        MeshShape mesh = leader->bound.layout.parallel.mesh;
        ASSERT(mesh_best_measure(&search->context, mesh, (CandidateFilter){0}, leader->best));
        leader = leader_find(search, filter);
    }
    if (leader)
        *best = *leader->best;
    return leader != NULL;
}

static const char *drawback_text(Pool *pool, const SearchContext *context, const Candidate *chosen,
                                 const Candidate *other)
{
    if (!candidate_may_fit(context, other))
        return pool_format(pool, "needs at least %s a rank", number_format_size(other->peak_bytes).text);
    if (other->idle_ranks && !chosen->idle_ranks)
        return pool_format(pool, "leaves %s of the ranks idle", number_format_count(other->idle_ranks).text);
    int cause = TIME_COMPUTE;
    for (int kind = 0; kind < TIME_KIND_COUNT; kind++)
        if (other->time.seconds[kind] - chosen->time.seconds[kind] >
            other->time.seconds[cause] - chosen->time.seconds[cause])
            cause = kind;
    double ratio = step_time_total(&other->time) / step_time_total(&chosen->time);
    if (ratio < 1.0005)
        return "is projected to be no faster";
    return pool_format(pool, "is projected to take %.1f%% longer, with more time in %s", 100.0 * (ratio - 1.0),
                       time_names[cause]);
}

/* Explains the choice for one key, by comparing it with the best layout that has another value. For a key that no mesh
 * fixes, such as `recompute`, that layout has the chosen mesh. */
static void reason_add(Pool *pool, LayoutSearch *search, const Candidate *chosen, const Field *key, StringList *reasons)
{
    const ParallelConfig *parallel = &chosen->layout.parallel;
    CandidateFilter filter = {key, parallel};
    bool is_mesh_key = parallel_key_value(key, &search->ranking[0]->bound.layout.parallel) != AUTOMATIC;
    Candidate runner_up;
    if (is_mesh_key ? !best_find(search, filter, &runner_up)
                    : !mesh_best_measure(&search->context, parallel->mesh, filter, &runner_up))
        return;
    const char *reason = pool_format(pool, "%s %s, not %s: that %s", key->key, parallel_key_text(pool, key, parallel),
                                     parallel_key_text(pool, key, &runner_up.layout.parallel),
                                     drawback_text(pool, &search->context, chosen, &runner_up));
    POOL_APPEND(pool, reasons->items, reasons->count, reason);
}

/* A layout that does not fit has been measured only in part or not at all, and the report needs all of it. */
static CurriculumStagePlan stage_plan_create(Pool *pool, SearchContext *context, Candidate candidate)
{
    if (!candidate_may_fit(context, &candidate))
        candidate = candidate_measure(context, candidate.layout);
    bool fits_without_replies = candidate_may_fit(context, &candidate);
    candidate_add_replies(context, &candidate);
    int64_t pipeline_ranks = candidate.layout.parallel.mesh.pipeline;
    CurriculumStagePlan plan = {
        .layout = candidate.layout,
        .memory = POOL_NEW(pool, TrainMemory, pipeline_ranks),
        .peak_bytes = candidate.peak_bytes,
        .fits_without_replies = fits_without_replies,
        .idle_ranks = candidate.idle_ranks,
        .time = candidate.time,
    };
    memcpy(plan.memory, candidate.memory, (size_t)pipeline_ranks * sizeof *plan.memory);
    return plan;
}

static void rollouts_reason_add(Pool *pool, const CurriculumStage *stage, CurriculumStagePlan *plan)
{
    int64_t at_once = plan->layout.rollouts.max_sequences;
    int64_t all = layout_all_rollouts(stage, plan->layout.parallel.mesh).max_sequences;
    if (at_once < all)
        POOL_APPEND(pool, plan->reasons.items, plan->reasons.count,
                    pool_format(pool, "a rank draws %lld of its %lld samples at a time: more do not fit",
                                (long long)at_once, (long long)all));
}

bool layout_search(Pool *pool, const World *world, const PlannerInput *input, CurriculumStagePlan *plan)
{
    Pool scratch = {0};
    LayoutSearch search = search_create(&scratch, world, input, NULL);
    Candidate chosen;
    bool found = best_find(&search, (CandidateFilter){0}, &chosen);
    if (found)
        *plan = stage_plan_create(pool, &search.context, chosen);
    if (found && candidate_may_fit(&search.context, &chosen)) {
        for (const Field *key = parallel_fields; key->key; key++)
            if (parallel_key_value(key, &input->asked) == AUTOMATIC)
                reason_add(pool, &search, &chosen, key, &plan->reasons);
        rollouts_reason_add(pool, input->stage, plan);
    }
    pool_free(&scratch);
    return found;
}

CurriculumStagePlan layout_search_nearest(Pool *pool, const World *world, const PlannerInput *input)
{
    Pool scratch = {0};
    PlannerInput unbound = *input;
    unbound.asked = (ParallelConfig){0};
    LayoutSearch search = search_create(&scratch, world, &unbound, &input->asked);
    Candidate nearest;
    ASSERT(best_find(&search, (CandidateFilter){0}, &nearest));

    /* `auto` tries only some counts for these two keys, and perhaps not the recipe's. */
    PlannerInput with_counts = unbound;
    with_counts.asked.micro_batch_size = input->asked.micro_batch_size;
    with_counts.asked.mesh.virtual_stages = input->asked.mesh.virtual_stages;
    if (fields_first_difference(parallel_fields, &with_counts.asked, &unbound.asked)) {
        LayoutSearch second = search_create(&scratch, world, &with_counts, &input->asked);
        Candidate other;
        if (best_find(&second, (CandidateFilter){0}, &other) &&
            candidates_compare(&search.context, &other, &nearest) < 0)
            nearest = other;
    }
    CurriculumStagePlan plan = stage_plan_create(pool, &search.context, nearest);
    pool_free(&scratch);
    return plan;
}

/* Unless the run has recorded its chunk of logits, it took the largest that fitted with its micro-batch. */
static bool size_restore(SearchContext *context, const RecordedLayout *recorded, Candidate *found)
{
    MeshLayouts layouts = layouts_enumerate(context->pool, context->input, recorded->parallel.mesh);
    for (int i = 0; i < layouts.size_count; i++) {
        MicroBatchSize size = layouts.sizes[i];
        if (recorded->chunk_logits)
            size.chunk_logits = recorded->chunk_logits;
        TrainLayout layout = layout_create(context->input, layouts.configs[0], size);
        if (fields_first_difference(parallel_fields, &layout.parallel, &recorded->parallel))
            continue;
        if (recorded->samples_at_once)
            layout.rollouts.max_sequences = min_i64(layout.rollouts.max_sequences, recorded->samples_at_once);
        *found = candidate_measure(context, layout);
        if (recorded->samples_at_once && found->layout.rollouts.max_sequences < layout.rollouts.max_sequences)
            return false;
        if (candidate_may_fit(context, found) || recorded->chunk_logits)
            return candidate_may_fit(context, found);
    }
    return false;
}

/* Returns whether the keys, none of them `auto`, lead to this mesh on these ranks. */
static bool mesh_is_allowed(Pool *pool, const PlannerInput *input, MeshShape mesh)
{
    MeshShapes meshes = meshes_enumerate(pool, input);
    return meshes.count &&
           parallel_distance(&(ParallelConfig){.mesh = meshes.items[0]}, &(ParallelConfig){.mesh = mesh}) == 0.0;
}

bool layout_restore(Pool *pool, const World *world, const PlannerInput *input, RecordedLayout recorded,
                    CurriculumStagePlan *plan)
{
    Pool scratch = {0};
    PlannerInput fixed = *input;
    fixed.asked = parallel_fill(input->asked, &recorded.parallel);
    SearchContext context = search_context_create(&scratch, world, &fixed, NULL);
    Candidate candidate;
    bool found =
        mesh_is_allowed(&scratch, &fixed, recorded.parallel.mesh) && size_restore(&context, &recorded, &candidate);
    /* With the same micro-batch, `auto` may have had a smaller chunk of logits than a fixed size gets. */
    if (found && !recorded.chunk_logits && recorded.chose_micro_batch) {
        fixed.asked.micro_batch_size = AUTOMATIC;
        Candidate chosen;
        if (size_restore(&context, &recorded, &chosen))
            candidate = chosen;
    }
    if (found)
        *plan = stage_plan_create(pool, &context, candidate);
    pool_free(&scratch);
    return found;
}
