/* A candidate is a layout and what is known of it. This file compares them, and finds the best of one mesh. */
#pragma once

#include "models/training/planner/cost_model.h"
#include "models/training/planner/memory.h"

/* What the candidates of one search share. */
typedef struct {
    Pool *pool;
    const World *world;
    const PlannerInput *input;
    const ParallelConfig *near; /* if set, candidates are ranked first by their distance from it */
    CostCache *cache;
    int64_t fixed_bytes; /* what some rank needs in every layout */
} SearchContext;

typedef struct {
    TrainLayout layout;
    double distance;
    int64_t idle_ranks;
    StepTime time;       /* it is not estimated if the layout cannot fit */
    TrainMemory *memory; /* [pipeline rank]; NULL until it is measured */
    int64_t peak_bytes;  /* only a floor, unless it is measured and fits */
} Candidate;

/* Admits the candidates whose value for `key` differs from `other`'s, or with no key all. */
typedef struct {
    const Field *key;
    const ParallelConfig *other;
} CandidateFilter;

/* Collective. */
SearchContext search_context_create(Pool *pool, const World *world, const PlannerInput *input,
                                    const ParallelConfig *near);

bool candidate_filter_admits(CandidateFilter filter, const ParallelConfig *parallel);

static inline bool candidate_may_fit(const SearchContext *context, const Candidate *candidate)
{
    return candidate->peak_bytes <= context->input->resources->memory;
}

/* Returns a negative number if `a` is better. One that fits comes first, then one that is nearer, then one without idle
 * ranks, then the faster. Of two that do not fit, the smaller is better. */
int candidates_compare(const SearchContext *context, const Candidate *a, const Candidate *b);

/* Collective. Measures a layout's memory in full, and estimates its time. */
Candidate candidate_measure(SearchContext *context, TrainLayout layout);

/* Collective. Adds the memory for `eval.prompts` to a layout that has been chosen without them. */
void candidate_add_replies(SearchContext *context, Candidate *candidate);

/* These three say ever more surely, and at ever more cost, how good the best layout of a mesh is. The first returns a
 * bound whose layout has only the mesh, and the second the best by the memory floors. The third is collective, measures
 * what it must, and returns false if the filter admits no layout. */
Candidate mesh_bound(SearchContext *context, MeshShape mesh);
Candidate mesh_best_estimate(SearchContext *context, MeshShape mesh);
MUST_CHECK bool mesh_best_measure(SearchContext *context, MeshShape mesh, CandidateFilter filter, Candidate *best);
