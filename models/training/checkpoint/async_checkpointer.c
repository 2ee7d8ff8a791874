#include "models/training/checkpoint/async_checkpointer.h"

#include <math.h>

#include "core/config/json.h"
#include "core/system/host.h"
#include "models/training/checkpoint/fork_parent.h"
#include "parallel/background_task.h"
#include "parallel/checkpoint/host_slices.h"
#include "parallel/checkpoint/writer.h"

/* The same on every rank. Only rank 0 has work in the last two. */
typedef enum { PHASE_IDLE, PHASE_FILLING, PHASE_FINISHING, PHASE_PRUNING } Phase;

/* All that the thread needs of one save. */
typedef struct {
    Pool pool;
    SavedStep point;
    NumberText fingerprint;
    CheckpointWriter draft;
    CheckpointAssets assets;
    json_t *description; /* on rank 0 */
    StringList notices;  /* of the pruning after it */
} Save;

struct AsyncCheckpointer {
    Pool *pool;
    TrainEngine *learner;
    const World *world;
    const Recipe *recipe;
    RunOutput *output;

    Phase phase;
    BackgroundTask task;
    Save save;
    int64_t newest;
    bool prune_due, trusted;

    Pool copy_pool;
    SliceList copy; /* kept from save to save, since fresh pages cost more than the copying */
    bool has_copy, told_of_no_room;
};

static void saver_close(void *untyped)
{
    AsyncCheckpointer *saver = untyped;
    ASSERT(saver->phase == PHASE_IDLE);
    pool_free(&saver->save.pool);
    pool_free(&saver->copy_pool);
}

AsyncCheckpointer *checkpointer_open(Pool *pool, TrainEngine *learner, RunOutput *output)
{
    AsyncCheckpointer *saver = POOL_NEW(pool, AsyncCheckpointer, 1);
    *saver = (AsyncCheckpointer){.pool = pool,
                                 .learner = learner,
                                 .world = learner->context.world,
                                 .recipe = &learner->context.job->recipe,
                                 .output = output};
    pool_defer(pool, saver_close, saver);
    return saver;
}

static bool fill_work(void *untyped, Error *error)
{
    const AsyncCheckpointer *saver = untyped;
    return checkpoint_writer_write(&saver->save.draft, NULL, saver->copy, error);
}

/* The metrics reach the disk before the manifest that vouches for them. */
static bool finish_work(void *untyped, Error *error)
{
    const AsyncCheckpointer *saver = untyped;
    const Save *save = &saver->save;
    return guarded_file_sync(&saver->output->metrics.file, error) && folder_lock_check(&saver->output->lock, error) &&
           checkpoint_writer_commit(&save->draft, save->assets, save->description, error);
}

static bool prune_work(void *untyped, Error *error)
{
    AsyncCheckpointer *saver = untyped;
    RunOutput *output = saver->output;
    if (!folder_lock_check(&output->lock, error))
        return false;
    retention_prune(&saver->save.pool, output->lock.path, saver->recipe, &output->saved, &saver->save.notices);
    return fork_parent_unpin(output->lock.path, error);
}

static void leader_start(AsyncCheckpointer *saver, Phase phase, bool (*work)(void *saver, Error *error))
{
    saver->phase = phase;
    if (saver->world->rank == 0)
        background_task_start(&saver->task, work, saver);
}

static bool save_abandon(AsyncCheckpointer *saver, Error *error)
{
    /* In a folder that another job has taken over, the unfinished checkpoint may be that job's. */
    if (saver->world->rank == 0 && folder_lock_check(&saver->output->lock, &(Error){0}))
        checkpoint_writer_abort(&saver->save.draft, error);
    error_prefix(error, "step %lld was not saved: ", (long long)saver->save.point.step);
    error->kind = ERROR_FAILED;
    saver->phase = PHASE_IDLE;
    return false;
}

static bool filling_end(AsyncCheckpointer *saver, bool ok, Error *error)
{
    if (!world_all_ok(saver->world, ok, error))
        return save_abandon(saver, error);
    checkpoint_writer_gather(&saver->save.pool, &saver->save.draft);
    leader_start(saver, PHASE_FINISHING, finish_work);
    return true;
}

static bool finishing_end(AsyncCheckpointer *saver, bool ok, Error *error)
{
    const World *world = saver->world;
    const Save *save = &saver->save;
    if (!world_all_ok(world, ok, error))
        return save_abandon(saver, error);
    saver->phase = PHASE_IDLE;
    saver->newest = save->point.step;
    saver->prune_due = true;
    RunOutput *output = saver->output;
    POOL_APPEND(saver->pool, output->saved.items, output->saved.count, save->point);
    ok = world->rank != 0 ||
         lineage_set_parent(&output->lineage, output->lock.path, save->point.step, save->fingerprint.text, error);
    return world_all_ok(world, ok, error);
}

static bool phase_end(AsyncCheckpointer *saver, Error *error)
{
    bool ok = background_task_wait(&saver->task, error);
    if (saver->phase == PHASE_FILLING)
        return filling_end(saver, ok, error);
    if (saver->phase == PHASE_FINISHING)
        return finishing_end(saver, ok, error);
    saver->phase = PHASE_IDLE;
    run_output_log_notices(saver->output, saver->save.notices);
    return world_all_ok(saver->world, ok, error);
}

bool checkpointer_advance(AsyncCheckpointer *saver, bool waits, Error *error)
{
    for (;;) {
        if (saver->phase == PHASE_IDLE && saver->prune_due && saver->trusted) {
            saver->prune_due = false;
            leader_start(saver, PHASE_PRUNING, prune_work);
        }
        if (saver->phase == PHASE_IDLE || (!waits && !world_min(saver->world, background_task_is_done(&saver->task))))
            return true;
        if (!phase_end(saver, error))
            return false;
    }
}

/* What this rank may still take of its host's memory. On a processor the copy also counts against the plan's limit. */
static int64_t host_room(const TrainContext *lesson, int64_t step)
{
    const World *world = lesson->world;
    int64_t room = min_i64(world->host_memory - host_memory_peak(), host_memory_available() / world->local_size);
    int stage = curriculum_locate(&lesson->job->recipe.curriculum, step).stage;
    int64_t unplanned = lesson->plan->resources.memory - lesson->plan->stages[stage].peak_bytes;
    return backend_is_gpu(lesson->backend) ? room : min_i64(room, unplanned);
}

/* Every rank gets a copy or none does, since all wait for the slowest. */
static bool copy_reserve(AsyncCheckpointer *saver)
{
    if (saver->has_copy)
        return true;
    const TrainEngine *learner = saver->learner;
    int64_t room = host_room(&learner->context, learner->progress.step);
    int64_t lacking = world_max(saver->world, slices_bytes(learner->state.owned_slices) - room);
    saver->has_copy = lacking <= 0;
    if (saver->has_copy)
        saver->copy = slices_alloc_on_host(&saver->copy_pool, learner->state.owned_slices);
    else if (!saver->told_of_no_room)
        log_notice(
            learner->context.log,
            "training waits while checkpoints are written: a rank lacks %s of host memory for a copy of its state",
            number_format_size(lacking).text);
    saver->told_of_no_room |= !saver->has_copy;
    return saver->has_copy;
}

/* It shares no value with anything that the main thread goes on using. */
static json_t *description_create(const AsyncCheckpointer *saver, const char *fingerprint)
{
    const TrainEngine *learner = saver->learner;
    json_t *shared = train_checkpoint_build_manifest(learner->context.job, learner->context.plan, &learner->progress,
                                                     &learner->state, fingerprint);
    json_object_update(shared, saver->output->lineage.keys);
    json_object_set_new(shared, "metrics_sha256", json_string(sha256_peek(&saver->output->metrics.hash).hex));
    json_t *own = json_deep_copy(shared);
    json_decref(shared);
    return own;
}

static bool save_begin(AsyncCheckpointer *saver, const StepMetrics *record, Error *error)
{
    const TrainEngine *learner = saver->learner;
    Save *save = &saver->save;
    pool_free(&save->pool);
    NumberText fingerprint = fingerprint_text(record->result.fingerprint);
    SavedStep point = {.step = record->step,
                       .loss = record->result.loss,
                       .validation_loss = record->evaluated ? record->validation_loss : NAN};
    *save = (Save){.point = point, .fingerprint = fingerprint};
    save->assets = model_assets_checkpoint_files(&save->pool, &learner->context.job->assets);
    if (saver->world->rank == 0)
        save->description = json_own(&save->pool, description_create(saver, fingerprint.text));
    saver->trusted = false;
    const char *folder = run_checkpoint_path(&save->pool, saver->output->lock.path, record->step);
    bool is_ours = saver->world->rank != 0 || folder_lock_check(&saver->output->lock, error);
    return (world_all_ok(saver->world, is_ours, error) &&
            checkpoint_writer_begin(&save->pool, saver->world, learner->state.owned_slices, folder, &save->draft,
                                    error)) ||
           save_abandon(saver, error);
}

bool checkpointer_save(AsyncCheckpointer *saver, const StepMetrics *record, bool waits, Error *error)
{
    const TrainState *state = &saver->learner->state;
    if (!checkpointer_advance(saver, true, error) || !save_begin(saver, record, error))
        return false;
    if (!waits && copy_reserve(saver)) {
        slices_download(state->backend, state->owned_slices, saver->copy);
        saver->phase = PHASE_FILLING;
        background_task_start(&saver->task, fill_work, saver);
        return true;
    }
    pool_free(&saver->copy_pool);
    saver->has_copy = false;
    if (!filling_end(saver, checkpoint_writer_write(&saver->save.draft, state->backend, state->owned_slices, error),
                     error) ||
        !checkpointer_advance(saver, true, error))
        return false;
    saver->learner->checkpoint_folder = saver->save.draft.folder;
    return true;
}

void checkpointer_allow_pruning(AsyncCheckpointer *saver)
{
    saver->trusted = true;
}

int64_t checkpointer_latest_step(const AsyncCheckpointer *saver)
{
    return saver->newest;
}
