/* Lists the layouts that a curriculum stage's `parallel` keys leave open: first the meshes, then the layouts of one. */
#pragma once

#include "models/training/planner/input.h"

typedef struct {
    MeshShape *items;
    int count;
} MeshShapes;

/* Lists the ways to divide the ranks among the axes, the simpler ones first. `virtual_stages` and `split` are left to
 * `auto`. The list is empty if the ranks or the model rule out every mesh. */
MeshShapes meshes_enumerate(Pool *pool, const PlannerInput *input);

typedef struct {
    int64_t sequences;
    int64_t chunk_logits;
} MicroBatchSize;

/* Each config with each size is a layout. */
typedef struct {
    ParallelConfig *configs; /* the simpler ones first */
    int config_count;
    MicroBatchSize *sizes; /* the largest first */
    int size_count;
} MeshLayouts;

MeshLayouts layouts_enumerate(Pool *pool, const PlannerInput *input, MeshShape mesh);

/* Returns the generator that draws all of a step's samples at once. A new layout has it. */
GeneratorConfig layout_all_rollouts(const CurriculumStage *stage, MeshShape mesh);

/* Has half as many run at once, in whole groups while it can. Returns false if there is only one, or none. */
bool layout_halve_rollouts(TrainLayout *layout);

TrainLayout layout_create(const PlannerInput *input, ParallelConfig config, MicroBatchSize size);

/* Returns the first of those layouts, which has the largest micro-batches and recomputes least. */
TrainLayout layout_first(const PlannerInput *input, MeshShape mesh);

/* Returns the counts of virtual stages among those layouts. */
Range layout_virtual_stages(const PlannerInput *input, MeshShape mesh);

/* Counts the ranks that get no token in a step, because the batch has too few sequences or they are too short. */
int64_t layout_idle_ranks(const CurriculumStage *stage, MeshShape mesh);
