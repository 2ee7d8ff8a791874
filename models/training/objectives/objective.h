/* How the train engine runs a curriculum stage's objective. Every call is collective. */
#pragma once

#include "models/training/engine.h"

typedef struct ObjectiveOps {
    /* Prepares for `steps`, which lie in one stage, once the state and the executor are open. It may set the engine's
     * `objective_state`, from a pool that lasts for the stage. It is NULL if there is nothing to prepare. */
    bool (*open)(Pool *pool, TrainEngine *engine, Range steps, Error *error);

    /* Trains the step that `metrics` names, at its `lr`. Sets the result, the tokens, the batch's digest, the time
     * spent waiting for data, and any scalars. */
    bool (*train)(TrainEngine *engine, const CurriculumStage *stage, StepMetrics *metrics, Error *error);

    /* If the stage has validation data, sets `evaluated` and the members after it, and any scalars named val_*. */
    bool (*validate)(TrainEngine *engine, const CurriculumStage *stage, StepMetrics *metrics, Error *error);
} ObjectiveOps;

extern const ObjectiveOps sft_objective, dpo_objective, grpo_objective;
