/* Pretraining and supervised fine-tuning: the mean cross-entropy of the tokens that the loss mask keeps. */
#include "models/training/objectives/objective.h"
#include "models/training/validation.h"

static bool sft_open(Pool *pool, TrainEngine *engine, Range steps, Error *error)
{
    engine->data_loader =
        data_loader_open(pool, engine->context.world, &engine->placement.mesh, &engine->sampler, steps);
    return true;
}

static bool sft_train(TrainEngine *engine, const CurriculumStage *stage, StepMetrics *metrics, Error *error)
{
    double began = clock_seconds();
    const Batch *batch = NULL;
    if (!data_loader_next(engine->data_loader, &batch, &metrics->batch_digest, error))
        return false;
    metrics->tokens = stage->batch_size * stage->sequence_length;
    metrics->trained_tokens = batch_count_trained_tokens(batch);
    metrics->data_seconds = clock_seconds() - began;

    const OptimizerConfig *optimizer = &engine->context.job->recipe.optimizer;
    metrics->result = train_step(&engine->state, &engine->executor, batch, optimizer, metrics->lr);
    return true;
}

static bool sft_validate(TrainEngine *engine, const CurriculumStage *stage, StepMetrics *metrics, Error *error)
{
    const Dataset *data = &engine->context.job->recipe.data;
    BatchShape shape = stage_batch_shape(stage, data);
    return dataset_validation_rows(data, shape) == 0 || validation_run(engine, shape, metrics, error);
}

const ObjectiveOps sft_objective = {.open = sft_open, .train = sft_train, .validate = sft_validate};
