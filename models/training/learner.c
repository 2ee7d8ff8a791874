#include "models/training/learner.h"

#include <string.h>

#include "core/host.h"
#include "core/json.h"
#include "models/training/validation.h"
#include "parallel/host_slices.h"
#include "parallel/links.h"

static StagePlace next_place(const Learner *learner)
{
    return curriculum_locate(&learner->lesson.job->recipe.curriculum, learner->progress.step + 1);
}

static const Arrangement *next_arrangement(const Learner *learner)
{
    return &learner->lesson.plan->stages[next_place(learner).stage].arrangement;
}

/* Collective. The plan has only guessed at what NCCL takes, and now that is known. */
static bool links_check_memory(const Learner *learner, Error *error)
{
    const Plan *plan = learner->lesson.plan;
    const Mesh *mesh = &learner->place.mesh;
    const MemoryPlan *memory = &plan->stages[next_place(learner).stage].memory[mesh->pipeline.index];
    int64_t excess = mesh->link_bytes - mesh_link_allowance(mesh);
    int64_t left = learner->lesson.world->device_memory - excess;
    bool fits = excess <= 0 || memory_plan_total(memory) <= left ||
                FAIL_RUN(error,
                         "NCCL has taken %s of a GPU, which is %s more than was planned, and the run no longer fits; "
                         "plan for that with --memory %lldMiB",
                         number_as_size(mesh->link_bytes).text, number_as_size(excess).text,
                         (long long)(max_i64(0, left) / MIB));
    return world_agree(learner->lesson.world, fits, error);
}

/* Lays an empty state out for the stage of the next step, in place of any earlier one. */
static bool state_lay_out(Learner *learner, Error *error)
{
    const Lesson *lesson = &learner->lesson;
    const World *world = lesson->world;
    Pool *pool = &learner->state_pool;
    pool_free(pool);
    learner->layout = &next_arrangement(learner)->parallel;
    Mesh mesh = mesh_create(learner->layout->ranks, world->rank, world->transport);
    learner->place = placement_create(pool, &lesson->job->model, lesson->plan->numerics, mesh);
    if (!mesh_connect(pool, world, lesson->backend, &learner->place.mesh, error) || !links_check_memory(learner, error))
        return false;
    return world_agree(
        world,
        state_open(pool, world, &learner->place, lesson->backend, learner->layout->shard, &learner->state, error),
        error);
}

static bool state_move_through_files(Pool *pool, Learner *learner, Error *error)
{
    Snapshot snapshot;
    return state_lay_out(learner, error) &&
           world_agree(learner->lesson.world, snapshot_open(pool, learner->saved_in, &snapshot, error), error) &&
           snapshot_load(&snapshot, &learner->state, error);
}

static bool state_move_through_memory(Pool *pool, Learner *learner, Error *error)
{
    const World *world = learner->lesson.world;
    TrainState *state = &learner->state;
    int64_t updates = state->updates;
    int64_t bytes = slices_bytes(state->owned);
    bool fits = bytes <= host_memory_available() / world->local_size ||
                FAIL_RUN(error,
                         "the layout changes after step %lld, and the host has no room for the %s that must move; "
                         "give every stage the same layout, or start from that step's checkpoint",
                         (long long)learner->progress.step, number_as_size(bytes).text);
    if (!world_agree(world, fits, error))
        return false;
    SliceList copy = slices_on_host(pool, state->owned);
    slices_download(state->backend, state->owned, copy);
    if (!state_lay_out(learner, error))
        return false;
    slices_redistribute(world, copy, state->backend, state->held);
    state->updates = updates;
    state_publish(state);
    return true;
}

static bool state_follow(Learner *learner, const Parallel *layout, Error *error)
{
    if (layout->shard == learner->layout->shard &&
        !fields_difference(parallel_fields, &(Parallel){layout->ranks}, &(Parallel){learner->layout->ranks}))
        return true;
    Pool pool = {0};
    bool ok = (learner->saved_in ? state_move_through_files : state_move_through_memory)(&pool, learner, error);
    pool_free(&pool);
    return ok;
}

static bool weights_adopt(Pool *pool, Learner *learner, Error *error)
{
    const Lesson *lesson = &learner->lesson;
    const Job *job = lesson->job;
    ModelSource source = job->source;
    bool has_new_head = job->inherited.parameter_count < job->model.parameter_count;
    if (has_new_head)
        state_initialise(&learner->state, (uint64_t)job->recipe.seed);
    if (!state_adopt(pool, lesson->log, &learner->state, &job->inherited, &source, error))
        return false;
    learner->progress.started_from =
        json_own(pool, json_pack("{s:o,s:s?,s:s}", "model", json_text(source.name), "revision", source.revision,
                                 "fingerprint", fingerprint_text(state_fingerprint(&learner->state)).text));
    log_notice(lesson->log, "starting from %s", job->recipe.from);
    if (has_new_head)
        log_notice(lesson->log, "it has other labels, so a new classifier for these %lld takes the place of its own",
                   (long long)job->model.vocabulary);
    return true;
}

static void learner_close(void *untyped)
{
    Learner *learner = untyped;
    pool_free(&learner->stage_pool);
    pool_free(&learner->state_pool);
}

bool learner_open(Pool *pool, Lesson lesson, const Start *start, int64_t last_step, Learner *learner, Error *error)
{
    const Recipe *recipe = &lesson.job->recipe;
    ASSERT(start->progress.step < last_step && last_step <= curriculum_steps(&recipe->curriculum));
    *learner = (Learner){lesson, start->progress, last_step};
    learner->sampler =
        sampler_create(pool, &recipe->data, &recipe->curriculum, (uint64_t)recipe->seed, start->progress.origin);
    learner->source_losses = POOL_NEW(pool, SourceLoss, recipe->data.names.count);
    pool_defer(pool, learner_close, learner);
    if (!state_lay_out(learner, error))
        return false;
    if (start->snapshot)
        return snapshot_load(start->snapshot, &learner->state, error);
    if (recipe->from)
        return weights_adopt(pool, learner, error);
    state_initialise(&learner->state, (uint64_t)recipe->seed);
    return true;
}

/* Stages differ in their batches, so each has its own feed and activation memory. */
static bool stage_enter(Learner *learner, Error *error)
{
    const Lesson *lesson = &learner->lesson;
    StagePlace place = next_place(learner);
    const Arrangement *arrangement = next_arrangement(learner);
    Pool *pool = &learner->stage_pool;
    pool_free(pool);
    if (!state_follow(learner, &arrangement->parallel, error) || !links_check_memory(learner, error))
        return false;
    learner->place.model = lesson->job->stage_models[place.stage];

    int64_t left = lesson->job->recipe.curriculum.stages[place.stage].steps - place.step + 1;
    Range steps = {learner->progress.step + 1, min_i64(left, learner->last_step - learner->progress.step)};
    learner->feed = feed_open(pool, lesson->world, &learner->place.mesh, &learner->sampler, steps);
    return world_agree(lesson->world,
                       executor_open(pool, &learner->state, arrangement->workload, &learner->executor, error), error);
}

bool learner_step(Learner *learner, StepRecord *record, Error *error)
{
    ASSERT(learner->progress.step < learner->last_step);
    const Recipe *recipe = &learner->lesson.job->recipe;
    StagePlace place = next_place(learner);
    if ((!learner->feed || place.step == 1) && !stage_enter(learner, error))
        return false;
    learner->saved_in = NULL;

    double began = clock_seconds();
    int64_t step = ++learner->progress.step;
    const Stage *stage = &recipe->curriculum.stages[place.stage];
    *record = (StepRecord){
        .step = step,
        .stage = stage->name,
        .rate = stage_rate(stage, place.step),
        .tokens = stage->batch_size * stage->sequence_length,
        .total_tokens = curriculum_tokens(&recipe->curriculum, step),
    };
    const Batch *batch = NULL;
    if (!feed_next(learner->feed, &batch, &record->batch_digest, error))
        return false;
    record->counted_tokens = batch_count_targets(batch);
    record->data_seconds = clock_seconds() - began;
    record->result = step_train(&learner->state, &learner->executor, batch, &recipe->optimizer, record->rate);
    record->seconds = clock_seconds() - began;
    learner->progress.diverged_in_a_row = record->result.diverged ? learner->progress.diverged_in_a_row + 1 : 0;

    int64_t every = recipe->evaluation.every;
    bool due = (every > 0 && step % every == 0) || curriculum_ends_stage(&recipe->curriculum, step);
    BatchShape shape = stage_shape(stage, &recipe->data);
    record->evaluated = due && validation_windows(&recipe->data, shape) > 0;
    return !record->evaluated || validation_run(learner, shape, record, error);
}
