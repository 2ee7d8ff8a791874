#include "models/training/engine.h"

#include <string.h>

#include "core/config/json.h"
#include "core/system/host.h"
#include "models/training/validation.h"
#include "parallel/checkpoint/host_slices.h"
#include "parallel/communicators.h"

static CurriculumPosition next_place(const TrainEngine *learner)
{
    return curriculum_locate(&learner->context.job->recipe.curriculum, learner->progress.step + 1);
}

static const TrainLayout *next_arrangement(const TrainEngine *learner)
{
    return &learner->context.plan->stages[next_place(learner).stage].layout;
}

/* Collective. The plan has only guessed at what NCCL takes, and now that is known. */
static bool links_check_memory(const TrainEngine *learner, Error *error)
{
    const TrainPlan *plan = learner->context.plan;
    const Mesh *mesh = &learner->placement.mesh;
    const TrainMemory *memory = &plan->stages[next_place(learner).stage].memory[mesh->pipeline.index];
    int64_t excess = mesh->communicator_bytes - communicators_planned_bytes(mesh);
    int64_t left = learner->context.world->device_memory - excess;
    bool fits = excess <= 0 || train_memory_total(memory) <= left ||
                FAIL_RUN(error,
                         "NCCL has taken %s of a GPU, which is %s more than was planned, and the run no longer fits; "
                         "plan for that with --memory %lldMiB",
                         number_format_size(mesh->communicator_bytes).text, number_format_size(excess).text,
                         (long long)(max_i64(0, left) / MIB));
    return world_all_ok(learner->context.world, fits, error);
}

/* Lays an empty state out for the stage of the next step, in place of any earlier one. */
static bool state_lay_out(TrainEngine *learner, Error *error)
{
    const TrainContext *lesson = &learner->context;
    const World *world = lesson->world;
    Pool *pool = &learner->state_pool;
    pool_free(pool);
    learner->parallel = &next_arrangement(learner)->parallel;
    Mesh mesh = mesh_create(learner->parallel->mesh, world->rank, world->transport);
    learner->placement = placement_create(pool, &lesson->job->model, lesson->plan->numerics, mesh);
    if (!communicators_open(pool, world, lesson->backend, &learner->placement.mesh, error) ||
        !links_check_memory(learner, error))
        return false;
    return world_all_ok(world,
                        train_state_open(pool, world, &learner->placement, lesson->backend, learner->parallel->shard,
                                         &learner->state, error),
                        error);
}

static bool state_move_through_files(Pool *pool, TrainEngine *learner, Error *error)
{
    TrainCheckpoint snapshot;
    return state_lay_out(learner, error) &&
           world_all_ok(learner->context.world,
                        train_checkpoint_open(pool, learner->checkpoint_folder, &snapshot, error), error) &&
           train_checkpoint_load(&snapshot, &learner->state, error);
}

static bool state_move_through_memory(Pool *pool, TrainEngine *learner, Error *error)
{
    const World *world = learner->context.world;
    TrainState *state = &learner->state;
    int64_t updates = state->optimizer_steps;
    int64_t bytes = slices_bytes(state->owned_slices);
    bool fits = bytes <= host_memory_available() / world->local_size ||
                FAIL_RUN(error,
                         "the layout changes after step %lld, and the host has no room for the %s that must move; "
                         "give every stage the same layout, or start from that step's checkpoint",
                         (long long)learner->progress.step, number_format_size(bytes).text);
    if (!world_all_ok(world, fits, error))
        return false;
    SliceList copy = slices_alloc_on_host(pool, state->owned_slices);
    slices_download(state->backend, state->owned_slices, copy);
    if (!state_lay_out(learner, error))
        return false;
    slices_reshard(world, copy, state->backend, state->local_slices);
    state->optimizer_steps = updates;
    train_state_publish_weights(state);
    return true;
}

static bool state_follow(TrainEngine *learner, const ParallelConfig *layout, Error *error)
{
    if (layout->shard == learner->parallel->shard &&
        !fields_first_difference(parallel_fields, &(ParallelConfig){layout->mesh},
                                 &(ParallelConfig){learner->parallel->mesh}))
        return true;
    Pool pool = {0};
    bool ok =
        (learner->checkpoint_folder ? state_move_through_files : state_move_through_memory)(&pool, learner, error);
    pool_free(&pool);
    return ok;
}

static bool weights_adopt(Pool *pool, TrainEngine *learner, Error *error)
{
    const TrainContext *lesson = &learner->context;
    const TrainJob *job = lesson->job;
    ModelSource source = job->source;
    bool has_new_head = job->pretrained_part.parameter_count < job->model.parameter_count;
    if (has_new_head)
        train_state_init_weights(&learner->state, (uint64_t)job->recipe.seed);
    if (!train_state_load_pretrained(pool, lesson->log, &learner->state, &job->pretrained_part, &source, error))
        return false;
    learner->progress.started_from =
        json_own(pool, json_pack("{s:o,s:s?,s:s}", "model", json_string_lossy(source.name), "revision", source.revision,
                                 "fingerprint", fingerprint_text(train_state_fingerprint(&learner->state)).text));
    log_notice(lesson->log, "starting from %s", job->recipe.from);
    if (has_new_head)
        log_notice(lesson->log, "it has other labels, so a new classifier for these %lld takes the place of its own",
                   (long long)job->model.vocab_size);
    return true;
}

static void learner_close(void *untyped)
{
    TrainEngine *learner = untyped;
    pool_free(&learner->stage_pool);
    pool_free(&learner->state_pool);
}

bool train_engine_open(Pool *pool, TrainContext lesson, const StartPoint *start, int64_t last_step,
                       TrainEngine *learner, Error *error)
{
    const Recipe *recipe = &lesson.job->recipe;
    ASSERT(start->progress.step < last_step && last_step <= curriculum_steps(&recipe->curriculum));
    *learner = (TrainEngine){lesson, start->progress, last_step};
    learner->sampler =
        batch_sampler_create(pool, &recipe->data, &recipe->curriculum, (uint64_t)recipe->seed, start->progress.origin);
    learner->source_losses = POOL_NEW(pool, SourceLoss, recipe->data.names.count);
    pool_defer(pool, learner_close, learner);
    if (!state_lay_out(learner, error))
        return false;
    if (start->checkpoint)
        return train_checkpoint_load(start->checkpoint, &learner->state, error);
    if (recipe->from)
        return weights_adopt(pool, learner, error);
    train_state_init_weights(&learner->state, (uint64_t)recipe->seed);
    return true;
}

/* Stages differ in their batches, so each has its own feed and activation memory. */
static bool stage_enter(TrainEngine *learner, Error *error)
{
    const TrainContext *lesson = &learner->context;
    CurriculumPosition place = next_place(learner);
    const TrainLayout *arrangement = next_arrangement(learner);
    Pool *pool = &learner->stage_pool;
    pool_free(pool);
    if (!state_follow(learner, &arrangement->parallel, error) || !links_check_memory(learner, error))
        return false;
    learner->placement.model = lesson->job->stage_models[place.stage];

    int64_t left = lesson->job->recipe.curriculum.stages[place.stage].steps - place.step + 1;
    Range steps = {learner->progress.step + 1, min_i64(left, learner->last_step - learner->progress.step)};
    learner->data_loader = data_loader_open(pool, lesson->world, &learner->placement.mesh, &learner->sampler, steps);
    return world_all_ok(lesson->world,
                        executor_open(pool, &learner->state, arrangement->executor, &learner->executor, error), error);
}

bool train_engine_step(TrainEngine *learner, StepMetrics *record, Error *error)
{
    ASSERT(learner->progress.step < learner->last_step);
    const Recipe *recipe = &learner->context.job->recipe;
    CurriculumPosition place = next_place(learner);
    if ((!learner->data_loader || place.step == 1) && !stage_enter(learner, error))
        return false;
    learner->checkpoint_folder = NULL;

    double began = clock_seconds();
    int64_t step = ++learner->progress.step;
    const CurriculumStage *stage = &recipe->curriculum.stages[place.stage];
    *record = (StepMetrics){
        .step = step,
        .stage_name = stage->name,
        .lr = curriculum_stage_lr(stage, place.step),
        .tokens = stage->batch_size * stage->sequence_length,
        .total_tokens = curriculum_tokens(&recipe->curriculum, step),
    };
    const Batch *batch = NULL;
    if (!data_loader_next(learner->data_loader, &batch, &record->batch_digest, error))
        return false;
    record->trained_tokens = batch_count_trained_tokens(batch);
    record->data_seconds = clock_seconds() - began;
    record->result = train_step(&learner->state, &learner->executor, batch, &recipe->optimizer, record->lr);
    record->seconds = clock_seconds() - began;
    learner->progress.diverged_in_a_row = record->result.diverged_tensor ? learner->progress.diverged_in_a_row + 1 : 0;

    int64_t every = recipe->validation.every;
    bool due = (every > 0 && step % every == 0) || curriculum_ends_stage(&recipe->curriculum, step);
    BatchShape shape = stage_batch_shape(stage, &recipe->data);
    record->evaluated = due && dataset_validation_rows(&recipe->data, shape) > 0;
    return !record->evaluated || validation_run(learner, shape, record, error);
}
