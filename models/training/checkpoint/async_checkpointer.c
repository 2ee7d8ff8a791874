/* A save goes through three phases, each a background task. Between them the main thread makes the collective calls. */
#include "models/training/checkpoint/async_checkpointer.h"

#include <math.h>

#include "core/config/json.h"
#include "core/system/host.h"
#include "models/training/checkpoint/fork_parent.h"
#include "parallel/background_task.h"
#include "parallel/checkpoint/host_slices.h"
#include "parallel/checkpoint/writer.h"

/* The phase is the same on every rank. */
typedef enum {
    PHASE_IDLE,
    PHASE_WRITING,    /* every rank writes its shard file */
    PHASE_COMMITTING, /* rank 0 writes the manifest and renames the folder */
    PHASE_PRUNING,    /* rank 0 removes old checkpoints */
} SavePhase;

/* All that the background thread needs of one save. */
typedef struct {
    Pool pool;
    SavedStep saved_step;
    NumberText fingerprint;
    CheckpointWriter writer;
    CheckpointAssets assets;
    json_t *manifest;         /* only rank 0 has it */
    StringList prune_notices; /* for the main thread to log */
} PendingSave;

struct AsyncCheckpointer {
    Pool *pool;
    TrainEngine *engine;
    const World *world;
    RunOutput *output;

    SavePhase phase;
    BackgroundTask task;
    PendingSave save;
    int64_t latest_step;
    bool prune_due, pruning_allowed;

    /* The host copy is kept from save to save, since page faults on fresh memory cost more than the copying. */
    Pool host_copy_pool;
    SliceList host_copy;
    bool has_host_copy, warned_of_host_memory;
};

static void checkpointer_close(void *untyped)
{
    AsyncCheckpointer *checkpointer = untyped;
    ASSERT(checkpointer->phase == PHASE_IDLE);
    pool_free(&checkpointer->save.pool);
    pool_free(&checkpointer->host_copy_pool);
}

AsyncCheckpointer *checkpointer_open(Pool *pool, TrainEngine *engine, RunOutput *output)
{
    AsyncCheckpointer *checkpointer = POOL_NEW(pool, AsyncCheckpointer, 1);
    *checkpointer =
        (AsyncCheckpointer){.pool = pool, .engine = engine, .world = engine->context.world, .output = output};
    pool_defer(pool, checkpointer_close, checkpointer);
    return checkpointer;
}

static bool write_task(void *untyped, Error *error)
{
    const AsyncCheckpointer *checkpointer = untyped;
    return checkpoint_writer_write(&checkpointer->save.writer, NULL, checkpointer->host_copy, error);
}

/* The metrics and samples reach the disk before the manifest that holds their digest. */
static bool commit_task(void *untyped, Error *error)
{
    const AsyncCheckpointer *checkpointer = untyped;
    const PendingSave *save = &checkpointer->save;
    return run_output_sync_logs(checkpointer->output, error) && folder_lock_check(&checkpointer->output->lock, error) &&
           checkpoint_writer_commit(&save->writer, save->assets, save->manifest, error);
}

static bool prune_task(void *untyped, Error *error)
{
    AsyncCheckpointer *checkpointer = untyped;
    PendingSave *save = &checkpointer->save;
    RunOutput *output = checkpointer->output;
    if (!folder_lock_check(&output->lock, error))
        return false;
    retention_prune(&save->pool, output->lock.path, &output->job->recipe, &output->saved, &save->prune_notices);
    return fork_parent_unpin(output->lock.path, error);
}

static void phase_start_on_rank_0(AsyncCheckpointer *checkpointer, SavePhase phase,
                                  bool (*task)(void *checkpointer, Error *error))
{
    checkpointer->phase = phase;
    if (checkpointer->world->rank == 0)
        background_task_start(&checkpointer->task, task, checkpointer);
}

/* Returns false. */
static bool save_abort(AsyncCheckpointer *checkpointer, Error *error)
{
    /* In a folder that another job has taken over, the partial checkpoint may be that job's. */
    if (checkpointer->world->rank == 0 && folder_lock_check(&checkpointer->output->lock, &(Error){0}))
        checkpoint_writer_abort(&checkpointer->save.writer, error);
    error_prefix(error, "step %lld was not saved: ", (long long)checkpointer->save.saved_step.step);
    error->kind = ERROR_FAILED;
    checkpointer->phase = PHASE_IDLE;
    return false;
}

static bool writing_end(AsyncCheckpointer *checkpointer, bool written, Error *error)
{
    if (!world_all_ok(checkpointer->world, written, error))
        return save_abort(checkpointer, error);
    checkpoint_writer_gather(&checkpointer->save.pool, &checkpointer->save.writer);
    phase_start_on_rank_0(checkpointer, PHASE_COMMITTING, commit_task);
    return true;
}

static bool committing_end(AsyncCheckpointer *checkpointer, bool committed, Error *error)
{
    const World *world = checkpointer->world;
    if (!world_all_ok(world, committed, error))
        return save_abort(checkpointer, error);
    const PendingSave *save = &checkpointer->save;
    RunOutput *output = checkpointer->output;
    checkpointer->phase = PHASE_IDLE;
    checkpointer->latest_step = save->saved_step.step;
    checkpointer->prune_due = true;
    POOL_APPEND(checkpointer->pool, output->saved.items, output->saved.count, save->saved_step);
    bool ok = world->rank != 0 || lineage_set_parent(&output->lineage, output->lock.path, save->saved_step.step,
                                                     save->fingerprint.text, error);
    return world_all_ok(world, ok, error);
}

static bool pruning_end(AsyncCheckpointer *checkpointer, bool pruned, Error *error)
{
    checkpointer->phase = PHASE_IDLE;
    run_output_log_notices(checkpointer->output, checkpointer->save.prune_notices);
    return world_all_ok(checkpointer->world, pruned, error);
}

static bool phase_end(AsyncCheckpointer *checkpointer, Error *error)
{
    bool ok = background_task_wait(&checkpointer->task, error);
    if (checkpointer->phase == PHASE_WRITING)
        return writing_end(checkpointer, ok, error);
    if (checkpointer->phase == PHASE_COMMITTING)
        return committing_end(checkpointer, ok, error);
    return pruning_end(checkpointer, ok, error);
}

bool checkpointer_advance(AsyncCheckpointer *checkpointer, bool blocking, Error *error)
{
    for (;;) {
        if (checkpointer->phase == PHASE_IDLE) {
            if (!checkpointer->prune_due || !checkpointer->pruning_allowed)
                return true;
            checkpointer->prune_due = false;
            phase_start_on_rank_0(checkpointer, PHASE_PRUNING, prune_task);
        }
        if (!blocking && !world_min(checkpointer->world, background_task_is_done(&checkpointer->task)))
            return true;
        if (!phase_end(checkpointer, error))
            return false;
    }
}

/* Returns how much more host memory this rank may use. On a CPU the copy also counts against the plan's limit. */
static int64_t host_memory_spare(const TrainContext *context, int64_t step)
{
    const World *world = context->world;
    int64_t spare = min_i64(world->host_memory - host_memory_peak(), host_memory_available() / world->local_size);
    if (backend_is_gpu(context->backend))
        return spare;
    int stage = curriculum_locate(&context->job->recipe.curriculum, step).stage;
    return min_i64(spare, context->plan->resources.memory - context->plan->stages[stage].peak_bytes);
}

/* Collective. Every rank gets a host copy or none does, since all wait for the slowest. Returns whether they have. */
static bool host_copy_reserve(AsyncCheckpointer *checkpointer)
{
    if (checkpointer->has_host_copy)
        return true;
    const TrainEngine *engine = checkpointer->engine;
    int64_t spare = host_memory_spare(&engine->context, engine->progress.step);
    int64_t lacking = world_max(checkpointer->world, slices_bytes(engine->state.saved_slices) - spare);
    if (lacking <= 0) {
        checkpointer->host_copy = slices_alloc_on_host(&checkpointer->host_copy_pool, engine->state.saved_slices);
        checkpointer->has_host_copy = true;
        return true;
    }
    if (!checkpointer->warned_of_host_memory)
        log_notice(
            engine->context.log,
            "training waits while checkpoints are written: a rank lacks %s of host memory for a copy of its state",
            number_format_size(lacking).text);
    checkpointer->warned_of_host_memory = true;
    return false;
}

/* Returns a deep copy, which shares no value with anything that the main thread goes on using. */
static json_t *manifest_create(const AsyncCheckpointer *checkpointer, const char *fingerprint)
{
    const TrainEngine *engine = checkpointer->engine;
    RunOutput *output = checkpointer->output;
    json_t *manifest = train_checkpoint_build_manifest(engine->context.job, engine->context.plan, &engine->progress,
                                                       &engine->state, fingerprint);
    json_object_update(manifest, output->lineage.keys);
    json_object_set_new(manifest, "metrics_sha256", json_string(sha256_peek(&output->metrics.hash).hex));
    json_t *copy = json_deep_copy(manifest);
    json_decref(manifest);
    return copy;
}

/* Notes all that a checkpoint of the present state holds, but for its tensors. */
static void save_describe(AsyncCheckpointer *checkpointer, const StepMetrics *metrics)
{
    const World *world = checkpointer->world;
    const TrainEngine *engine = checkpointer->engine;
    PendingSave *save = &checkpointer->save;
    pool_free(&save->pool);
    *save = (PendingSave){
        .saved_step = {.step = metrics->step,
                       .loss = metrics->result.loss,
                       .validation_loss = metrics->evaluated ? metrics->validation_loss : NAN},
        .fingerprint = fingerprint_text(metrics->result.fingerprint),
    };
    save->assets = model_assets_checkpoint_files(&save->pool, &engine->context.job->assets);
    if (world->rank == 0)
        save->manifest = json_own(&save->pool, manifest_create(checkpointer, save->fingerprint.text));
}

static bool save_begin(AsyncCheckpointer *checkpointer, Error *error)
{
    const World *world = checkpointer->world;
    const TrainEngine *engine = checkpointer->engine;
    FolderLock *lock = &checkpointer->output->lock;
    PendingSave *save = &checkpointer->save;
    checkpointer->pruning_allowed = false;

    const char *folder = run_checkpoint_path(&save->pool, lock->path, save->saved_step.step);
    bool has_lock = world->rank != 0 || folder_lock_check(lock, error);
    if (!world_all_ok(world, has_lock, error) ||
        !checkpoint_writer_begin(&save->pool, world, engine->state.saved_slices, folder, &save->writer, error))
        return save_abort(checkpointer, error);
    return true;
}

bool checkpointer_save(AsyncCheckpointer *checkpointer, const StepMetrics *metrics, bool blocking, Error *error)
{
    if (!checkpointer_advance(checkpointer, true, error))
        return false;
    save_describe(checkpointer, metrics);
    if (!save_begin(checkpointer, error))
        return false;
    const TrainState *state = &checkpointer->engine->state;
    if (!blocking && host_copy_reserve(checkpointer)) {
        slices_download(state->backend, state->saved_slices, checkpointer->host_copy);
        checkpointer->phase = PHASE_WRITING;
        background_task_start(&checkpointer->task, write_task, checkpointer);
        return true;
    }

    pool_free(&checkpointer->host_copy_pool);
    checkpointer->has_host_copy = false;
    bool written = checkpoint_writer_write(&checkpointer->save.writer, state->backend, state->saved_slices, error);
    if (!writing_end(checkpointer, written, error) || !checkpointer_advance(checkpointer, true, error))
        return false;
    checkpointer->engine->checkpoint_folder = checkpointer->save.writer.folder;
    return true;
}

bool checkpointer_hold(AsyncCheckpointer *checkpointer, const StepMetrics *metrics, Error *error)
{
    if (checkpointer->save.saved_step.step == metrics->step)
        return true;
    if (!checkpointer_advance(checkpointer, true, error))
        return false;
    if (!host_copy_reserve(checkpointer))
        return checkpointer_save(checkpointer, metrics, true, error);
    const TrainState *state = &checkpointer->engine->state;
    save_describe(checkpointer, metrics);
    slices_download(state->backend, state->saved_slices, checkpointer->host_copy);
    return true;
}

bool checkpointer_save_held(AsyncCheckpointer *checkpointer, Error *error)
{
    ASSERT(checkpointer->phase == PHASE_IDLE && checkpointer->save.saved_step.step > checkpointer->latest_step);
    return save_begin(checkpointer, error) && writing_end(checkpointer, write_task(checkpointer, error), error) &&
           checkpointer_advance(checkpointer, true, error);
}

void checkpointer_allow_pruning(AsyncCheckpointer *checkpointer)
{
    checkpointer->pruning_allowed = true;
}

int64_t checkpointer_latest_step(const AsyncCheckpointer *checkpointer)
{
    return checkpointer->latest_step;
}
