/* Sets up the executor and the objective for each curriculum stage.
 * train_engine_step, at the end, is what runs at every step. */
#include "models/training/engine.h"

#include "models/training/engine_state.h"
#include "models/training/objectives/objective.h"
#include "models/training/rollout/replies.h"

static const ObjectiveOps *const objectives[OBJECTIVE_KIND_COUNT] = {
    [OBJECTIVE_SFT] = &sft_objective,
    [OBJECTIVE_DPO] = &dpo_objective,
    [OBJECTIVE_GRPO] = &grpo_objective,
};

static void engine_close(void *untyped)
{
    TrainEngine *engine = untyped;
    pool_free(&engine->replies_pool);
    pool_free(&engine->stage_pool);
    pool_free(&engine->state_pool);
}

bool train_engine_open(Pool *pool, TrainContext context, const StartPoint *start, int64_t last_step,
                       TrainEngine *engine, Error *error)
{
    const Recipe *recipe = &context.job->recipe;
    ASSERT(start->progress.step < last_step && last_step <= curriculum_steps(&recipe->curriculum));
    uint64_t seed = (uint64_t)recipe->seed;
    *engine = (TrainEngine){
        .context = context,
        .progress = start->progress,
        .last_step = last_step,
        .sampler = batch_sampler_create(pool, &recipe->data, &recipe->curriculum, seed, start->progress.origin),
        .source_losses = POOL_NEW(pool, SourceLoss, recipe->data.names.count),
    };
    pool_defer(pool, engine_close, engine);
    return engine_state_open(pool, engine, start, error);
}

/* Collective. The executor and the generators never run at once, so they share one workspace. */
static bool executor_and_generator_open(TrainEngine *engine, const TrainLayout *layout, Error *error)
{
    const TrainContext *context = &engine->context;
    Pool *pool = &engine->stage_pool;
    ExecutorConfig config = layout->executor;
    config.min_workspace_bytes = train_memory_generators(&engine->placement, context->backend, layout).workspace_bytes;
    engine->generator = NULL;
    if (!world_all_ok(context->world, executor_open(pool, &engine->state, config, &engine->executor, error), error))
        return false;
    return !layout->rollouts.max_sequences ||
           generator_open(pool, &engine->state, layout->rollouts, engine->executor.workspace,
                          context->job->assets.generation_config, &engine->generator, error);
}

/* Curriculum stages differ in their batches, so each has its own objective and activation memory. */
static bool curriculum_stage_begin(TrainEngine *engine, CurriculumPosition position, Error *error)
{
    const TrainContext *context = &engine->context;
    const TrainLayout *layout = &next_stage_plan(engine)->layout;
    const CurriculumStage *stage = &context->job->recipe.curriculum.stages[position.stage];
    Pool *pool = &engine->stage_pool;
    pool_free(pool);
    if (!engine_state_enter_stage(engine, error))
        return false;
    engine->placement.model = context->job->stage_models[position.stage];

    if (!executor_and_generator_open(engine, layout, error))
        return false;

    int64_t left_in_run = engine->last_step - engine->progress.step;
    Range steps = {engine->progress.step + 1, min_i64(stage->steps - position.step + 1, left_in_run)};
    engine->objective = objectives[stage->objective.kind];
    return !engine->objective->open || engine->objective->open(pool, engine, steps, error);
}

static bool validation_is_due(const Recipe *recipe, int64_t step)
{
    int64_t every = recipe->validation.every;
    return (every > 0 && step % every == 0) || curriculum_ends_stage(&recipe->curriculum, step);
}

bool validation_runs_command(const Recipe *recipe, int64_t step)
{
    const CurriculumStage *stage = curriculum_stage_at(&recipe->curriculum, step);
    return stage->objective.reward.command && validation_is_due(recipe, step) &&
           dataset_validation_records(&recipe->data, stage) > 0;
}

static bool evaluate(TrainEngine *engine, const CurriculumStage *stage, StepMetrics *metrics, Error *error)
{
    const TrainJob *job = engine->context.job;
    if (!engine->objective->validate(engine, stage, metrics, error))
        return false;
    if (!job->recipe.validation.prompts || !job->eval_prompts.count)
        return true;
    pool_free(&engine->replies_pool);
    return replies_generate(&engine->replies_pool, &engine->state, engine->executor.workspace, &job->assets,
                            &job->eval_prompts, &metrics->replies, error);
}

bool train_engine_step(TrainEngine *engine, StepMetrics *metrics, Error *error)
{
    ASSERT(engine->progress.step < engine->last_step);
    const Recipe *recipe = &engine->context.job->recipe;
    CurriculumPosition position = next_position(engine);
    const CurriculumStage *stage = &recipe->curriculum.stages[position.stage];
    bool begins_stage = !engine->objective || position.step == 1;
    if (begins_stage && !curriculum_stage_begin(engine, position, error))
        return false;
    engine->checkpoint_folder = NULL;
    engine->progress.step++;

    double began = clock_seconds();
    *metrics = (StepMetrics){
        .step = engine->progress.step,
        .stage_name = stage->name,
        .objective = stage->objective.kind,
        .lr = curriculum_stage_lr(stage, position.step),
    };
    if (!engine->objective->train(engine, stage, metrics, error)) {
        engine->progress.step--;
        return false;
    }
    metrics->seconds = clock_seconds() - began;
    if (stage->objective.kind != OBJECTIVE_SFT)
        engine->progress.post_training_tokens += metrics->tokens;
    metrics->total_tokens =
        curriculum_tokens(&recipe->curriculum, metrics->step) + engine->progress.post_training_tokens;

    if (metrics->result.diverged_tensor)
        engine->progress.diverged_in_a_row++;
    else
        engine->progress.diverged_in_a_row = 0;
    return !validation_is_due(recipe, metrics->step) || evaluate(engine, stage, metrics, error);
}
