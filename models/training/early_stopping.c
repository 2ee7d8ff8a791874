#include "models/training/early_stopping.h"

#include <math.h>

#include "models/weights/checkpoint/best_checkpoint.h"

bool early_stopping_check(const Recipe *recipe, Error *error)
{
    if (!recipe->validation.patience)
        return true;
    const Node *patience = node_get(node_get(recipe->root, "eval"), "patience");
    if (!recipe->validation.every)
        return FAIL_NODE(patience, error, "counts evaluations, and so needs eval.every");
    const Dataset *data = &recipe->data;
    const Curriculum *curriculum = &recipe->curriculum;
    for (const CurriculumStage *stage = curriculum->stages; stage < curriculum->stages + curriculum->count; stage++)
        if (stage->objective.kind == OBJECTIVE_SFT ? dataset_validation_rows(data, stage_batch_shape(stage, data))
                                                   : dataset_validation_records(data, stage))
            return true;
    return FAIL_NODE(patience, error, "needs a validation loss; give a source `validation`, such as 0.05");
}

static bool evaluation_add(EarlyStopping *stopping, Evaluation evaluation)
{
    bool is_best = evaluation.loss < stopping->best_loss;
    if (is_best)
        *stopping = (EarlyStopping){stopping->recipe, evaluation.step, evaluation.loss};
    else
        stopping->evaluations_since_best++;
    return is_best;
}

EarlyStopping early_stopping_create(const World *world, const Recipe *recipe, bool resumes, int64_t step)
{
    EarlyStopping stopping = {.recipe = recipe, .best_loss = INFINITY};
    if (!recipe->validation.patience)
        return stopping;
    Pool pool = {0};
    Evaluations earlier = {0};
    int64_t since = curriculum_comparable_since(&recipe->curriculum, step + 1);
    if (resumes && world->rank == 0)
        earlier = run_read_evaluations(&pool, recipe->output, since, step);
    for (int i = 0; i < earlier.count; i++)
        evaluation_add(&stopping, earlier.items[i]);
    pool_free(&pool);
    world_broadcast(world, 0, &stopping, sizeof stopping);
    stopping.recipe = recipe;
    return stopping;
}

bool early_stopping_update(EarlyStopping *stopping, const StepMetrics *metrics)
{
    const Recipe *recipe = stopping->recipe;
    if (!recipe->validation.patience)
        return false;
    bool is_best =
        metrics->evaluated && evaluation_add(stopping, (Evaluation){metrics->step, metrics->validation_loss});
    if (curriculum_ends_comparison(&recipe->curriculum, metrics->step))
        *stopping = (EarlyStopping){.recipe = recipe, .best_loss = INFINITY};
    return is_best;
}
