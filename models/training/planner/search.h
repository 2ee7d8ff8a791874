/* Finds the layout that the cost model ranks fastest among those that fit in memory, and says why. All functions are
 * collective, so that ranks on different devices reach the same plan. */
#pragma once

#include "models/training/planner/cost_model.h"
#include "models/training/planner/memory.h"

typedef struct {
    TrainLayout layout;
    TrainMemory *memory;       /* [pipeline rank] */
    int64_t peak_bytes;        /* the largest total among those */
    bool fits_without_replies; /* to `eval.prompts` */
    int64_t idle_ranks;
    StepTime time;
    StringList reasons; /* a sentence for each choice that could have been another, such as a key left to `auto` */
} CurriculumStagePlan;

/* It leaves ranks idle only if no other layout fits, and if none fits at all it picks the smallest. Returns false if
 * the ranks or the model rule out every layout that the keys allow. */
MUST_CHECK bool layout_search(Pool *pool, const World *world, const PlannerInput *input, CurriculumStagePlan *plan);

/* Looks beyond the keys, for the layout that fits and changes the fewest of them. If none fits, it picks the smallest.
 */
CurriculumStagePlan layout_search_nearest(Pool *pool, const World *world, const PlannerInput *input);

/* What a run has recorded of how it trained a stage. */
typedef struct {
    ParallelConfig parallel;
    int64_t chunk_logits;    /* 0 in an older record, and then it is chosen as that run chose it */
    int64_t samples_at_once; /* in a GRPO stage, on each rank */
    bool chose_micro_batch;  /* its recipe left `micro_batch` to `auto` */
} RecordedLayout;

/* Plans a recorded layout as its run did. Returns false if the keys, the ranks or the memory do not allow it. */
MUST_CHECK bool layout_restore(Pool *pool, const World *world, const PlannerInput *input, RecordedLayout recorded,
                               CurriculumStagePlan *plan);
