#include "models/training/engine_state.h"

#include "core/config/json.h"
#include "core/system/host.h"
#include "models/training/step/reference_model.h"
#include "models/weights/sources/adapter.h"
#include "models/weights/sources/base_record.h"
#include "parallel/checkpoint/host_slices.h"
#include "parallel/communicators.h"

/* Collective. The plan only estimated what NCCL would allocate, and now that is known. */
static bool nccl_memory_check(const TrainEngine *engine, Error *error)
{
    const World *world = engine->context.world;
    const Mesh *mesh = &engine->placement.mesh;
    int64_t planned = train_memory_total(&next_stage_plan(engine)->memory[mesh->pipeline.index]);
    int64_t ranks_per_host = engine->context.plan->resources.hardware.ranks_per_node;
    int64_t excess = mesh->communicator_bytes - communicators_planned_bytes(mesh, ranks_per_host);
    int64_t available = world->device_memory - excess;
    bool fits = true;
    if (excess > 0 && planned > available)
        fits = FAIL_RUN(error,
                        "NCCL has taken %s of a GPU, which is %s more than was planned, and the run no longer fits; "
                        "plan for that with --memory %lldMiB",
                        number_format_size(mesh->communicator_bytes).text, number_format_size(excess).text,
                        (long long)(max_i64(0, available) / MIB));
    return world_all_ok(world, fits, error);
}

/* Frees any earlier state, and allocates an empty one in the layout of the next step. It holds only LoRA's base. */
static bool state_allocate(TrainEngine *engine, Error *error)
{
    const TrainContext *context = &engine->context;
    const World *world = context->world;
    Pool *pool = &engine->state_pool;
    pool_free(pool);
    engine->parallel = &next_stage_plan(engine)->layout.parallel;
    Mesh mesh = mesh_create(engine->parallel->mesh, world->rank, world->transport);
    engine->placement = placement_create(pool, &context->job->model, context->plan->numerics, mesh);
    if (!communicators_open(pool, world, context->backend, &engine->placement.mesh, error) ||
        !nccl_memory_check(engine, error))
        return false;
    bool opened = train_state_open(pool, world, &engine->placement, context->backend, engine->parallel->shard,
                                   &engine->state, error);
    if (!world_all_ok(world, opened, error))
        return false;
    if (!context->job->model.lora || train_state_load_base(&engine->state, &context->job->source, error))
        return true;
    error->is_corrupt = false; /* no earlier checkpoint would mend the base */
    return false;
}

static bool reshard_through_checkpoint(Pool *pool, TrainEngine *engine, Error *error)
{
    if (!state_allocate(engine, error))
        return false;
    TrainCheckpoint checkpoint;
    bool opened = train_checkpoint_open(pool, engine->checkpoint_folder, &checkpoint, error);
    return world_all_ok(engine->context.world, opened, error) &&
           train_checkpoint_load(&checkpoint, &engine->state, error);
}

static bool reshard_through_host(Pool *pool, TrainEngine *engine, Error *error)
{
    const World *world = engine->context.world;
    TrainState *state = &engine->state;
    int64_t bytes = slices_bytes(state->owned_slices);
    bool fits = true;
    if (bytes > host_memory_available() / world->local_size)
        fits = FAIL_RUN(error,
                        "the layout changes after step %lld, and the host has no room for the %s that must move; "
                        "give every stage the same layout, or start from that step's checkpoint",
                        (long long)engine->progress.step, number_format_size(bytes).text);
    if (!world_all_ok(world, fits, error))
        return false;

    int64_t optimizer_steps = state->optimizer_steps;
    SliceList copy = slices_alloc_on_host(pool, state->owned_slices);
    slices_download(state->backend, state->owned_slices, copy);
    if (!state_allocate(engine, error))
        return false;
    slices_reshard(world, copy, state->backend, state->local_slices);
    state->optimizer_steps = optimizer_steps;
    train_state_publish_weights(state);
    return true;
}

/* The micro-batch size and activation checkpointing do not affect where the state lies. */
static bool same_sharding(const ParallelConfig *a, const ParallelConfig *b)
{
    ParallelConfig sharding_a = {.mesh = a->mesh, .shard = a->shard};
    ParallelConfig sharding_b = {.mesh = b->mesh, .shard = b->shard};
    return !fields_first_difference(parallel_fields, &sharding_a, &sharding_b);
}

static bool reshard_if_needed(TrainEngine *engine, const ParallelConfig *parallel, Error *error)
{
    if (same_sharding(parallel, engine->parallel))
        return true;
    /* The new state reads LoRA's base from its files again. */
    const TrainContext *context = &engine->context;
    if (context->job->model.lora &&
        !base_check_unchanged(context->log, context->world, source_base(&context->job->source), error))
        return false;
    Pool pool = {0};
    bool ok = engine->checkpoint_folder ? reshard_through_checkpoint(&pool, engine, error)
                                        : reshard_through_host(&pool, engine, error);
    pool_free(&pool);
    return ok;
}

/* Loads the weights of the recipe's `model.from`, as fine-tuning does. */
static bool pretrained_load(Pool *pool, TrainEngine *engine, Error *error)
{
    Log *log = engine->context.log;
    const TrainJob *job = engine->context.job;
    const World *world = engine->context.world;
    bool has_new_parameters = job->pretrained_part.parameter_count < job->model.parameter_count;
    if (has_new_parameters)
        train_state_init_weights(&engine->state, (uint64_t)job->recipe.seed);
    /* A LoRA job's source is matched and verified already. */
    ModelSource source = job->source;
    bool is_ready =
        job->model.lora ||
        (world_all_ok(world, source_match_weights(pool, log, &job->pretrained_part, &source, error), error) &&
         source_verify(pool, log, world, &source, error));
    if (!is_ready || !train_state_load_pretrained(&engine->state, &job->pretrained_part, &source, error))
        return false;

    NumberText fingerprint = fingerprint_text(train_state_fingerprint(&engine->state));
    json_t *started_from = json_pack("{s:o,s:s?,s:s}", "model", json_string_lossy(source.name), "revision",
                                     source.revision, "fingerprint", fingerprint.text);
    engine->progress.started_from = json_own(pool, started_from);
    log_notice(log, "starting from %s", job->recipe.from);
    if (has_new_parameters && !job->model.lora)
        log_notice(log, "it has other labels, so a new classifier for these %lld takes the place of its own",
                   (long long)job->model.vocab_size);
    return true;
}

/* Checks a LoRA job's base against any checkpoint that records one, and notes its record for those to come. */
static bool base_identify(Pool *pool, TrainEngine *engine, const StartPoint *start, Error *error)
{
    const TrainContext *context = &engine->context;
    const TrainJob *job = context->job;
    const Checkpoint *recorder = start->checkpoint ? &start->checkpoint->stored : job->base_recorded_in;
    const ModelSource *base = source_base(&job->source);
    /* A checkpoint takes the place of the adapter that the run began with. */
    if (!source_verify(pool, context->log, context->world, start->checkpoint ? base : &job->source, error))
        return false;
    Digest digest;
    if ((recorder && !base_record_check(context->log, context->world, recorder, base, error)) ||
        !base_digest(context->log, context->world, base, &digest, error))
        return false;
    engine->progress.base = json_own(pool, base_record_write(base, digest));
    return true;
}

/* A checkpoint's reference matters only if its curriculum stage goes on. Only a recipe with that stage's objective can
 * go on with it, so the checkpoint has one wherever one is needed. */
static bool checkpoint_restore(TrainEngine *engine, const TrainCheckpoint *checkpoint, Error *error)
{
    TrainState *state = &engine->state;
    CurriculumPosition position = next_position(engine);
    const Objective *objective = &engine->context.job->recipe.curriculum.stages[position.stage].objective;
    engine->trained_objective = checkpoint->objective.kind;
    if (!train_checkpoint_load(checkpoint, state, error))
        return false;
    return position.step == 1 || !objective_needs_reference(objective) ||
           (reference_model_open(state, error) && reference_model_load(state, &checkpoint->stored, error));
}

bool engine_state_open(Pool *pool, TrainEngine *engine, const StartPoint *start, Error *error)
{
    const TrainJob *job = engine->context.job;
    if (job->model.lora && !base_identify(pool, engine, start, error)) {
        error->is_corrupt = false; /* no earlier checkpoint would mend the base */
        return false;
    }
    if (!state_allocate(engine, error))
        return false;
    if (start->checkpoint)
        return checkpoint_restore(engine, start->checkpoint, error);
    if (job->recipe.from)
        return pretrained_load(pool, engine, error);
    train_state_init_weights(&engine->state, (uint64_t)job->recipe.seed);
    return true;
}

/* Gives the state what the first step of a curriculum stage needs. Another objective's gradients have another scale, so
 * its moments would distort the first updates. */
static bool state_begin_stage(TrainEngine *engine, const Objective *objective, const ParallelConfig *parallel,
                              Error *error)
{
    TrainState *state = &engine->state;
    reference_model_close(state);
    if (!reshard_if_needed(engine, parallel, error))
        return false;
    if (objective->kind != engine->trained_objective)
        train_state_reset_optimizer(state);
    engine->trained_objective = objective->kind;
    if (!objective_needs_reference(objective))
        return true;
    if (!reference_model_open(state, error))
        return false;
    reference_model_snapshot(state);
    return true;
}

bool engine_state_enter_stage(TrainEngine *engine, Error *error)
{
    CurriculumPosition position = next_position(engine);
    const Objective *objective = &engine->context.job->recipe.curriculum.stages[position.stage].objective;
    const ParallelConfig *parallel = &next_stage_plan(engine)->layout.parallel;
    return (position.step > 1 || state_begin_stage(engine, objective, parallel, error)) &&
           nccl_memory_check(engine, error);
}
