/* Decides between a resume, a fork and a fresh start, and falls back from damaged checkpoints. */
#include "models/training/checkpoint/start_point.h"

#include <string.h>

#include "core/config/json.h"
#include "data/sources/drop_limits.h"
#include "models/training/checkpoint/fork_parent.h"
#include "models/training/checkpoint/resume_check.h"
#include "models/training/preflight.h"

/* Makes the run go on with the step after the checkpoint's. */
static bool progress_continue(Pool *pool, const TrainJob *job, StartPoint *start, Error *error)
{
    const TrainCheckpoint *checkpoint = start->checkpoint;
    start->progress.step = checkpoint->step;
    start->progress.diverged_in_a_row = checkpoint->diverged_in_a_row;
    start->progress.post_training_tokens = checkpoint->post_training_tokens;
    return train_checkpoint_data_positions(pool, checkpoint->origin, &job->recipe.data, &start->progress.origin, error);
}

static json_t *json_from_optional_node(Pool *pool, const Node *node)
{
    return node ? json_own(pool, json_from_node(node)) : NULL;
}

/* Returns whether the checkpoint's run was forked from `fork`. The same command must work again after an interruption,
 * though the parent has since moved on or been pruned, so either the path or the fingerprint may match. */
static bool was_forked_from(Pool *pool, const TrainCheckpoint *checkpoint, const char *fork)
{
    const Node *folder = node_get(checkpoint->forked_from, "checkpoint");
    const Node *fingerprint = node_get(checkpoint->forked_from, "fingerprint");
    if (!folder || !folder->text || !fingerprint || !fingerprint->text)
        return false;
    if (fork_names_checkpoint(pool, fork, folder->text))
        return true;
    TrainCheckpoint parent;
    return train_checkpoint_open(pool, fork, &parent, &(Error){0}) &&
           strcmp(parent.fingerprint, fingerprint->text) == 0;
}

static void remedy_strip(Error *error)
{
    char *remedy = strstr(error->message, CHECKPOINT_REMEDY);
    if (remedy)
        *remedy = '\0';
}

/* A resume reads no asset, so a changed asset costs a run its newer checkpoints, but not the only one left. */
static bool manifest_and_assets_verify(Log *log, const Checkpoint *checkpoint, bool is_oldest, Error *error)
{
    if (!checkpoint_verify_manifest(checkpoint, error))
        return false;
    if (checkpoint_verify_assets(checkpoint, error))
        return true;
    if (!is_oldest)
        return false;
    remedy_strip(error);
    log_notice(log, "warning: %s; there is no earlier checkpoint, so it is used all the same", error->message);
    return true;
}

static bool recipe_continues_checkpoint(Pool *pool, const TrainJob *job, const TrainCheckpoint *checkpoint,
                                        Error *error)
{
    const Recipe *recipe = &job->recipe;
    if (recipe->fork && !was_forked_from(pool, checkpoint, recipe->fork))
        return FAIL_INPUT(error,
                          "%s already holds a run that is not a fork of %s; drop the fork to resume that run, or give "
                          "the fork a new output with --set output=FOLDER",
                          recipe->output, recipe->fork);
    bool is_final = false;
    if (resume_check(job, checkpoint, &is_final, error))
        return true;
    if (is_final)
        error_append(error,
                     "; set another output to start again, and add --fork with that checkpoint to keep its weights");
    else
        error_append(error, "; restore it, set another output, or start from that checkpoint with --fork");
    return false;
}

/* Resumes from the run's checkpoint at `checkpoint_index`. */
static bool start_by_resuming(Pool *pool, const TrainJob *job, Log *log, StartPoint *start, Error *error)
{
    int64_t step = start->run_checkpoints.steps[start->checkpoint_index];
    const char *folder = run_checkpoint_path(pool, job->recipe.output, step);
    TrainCheckpoint *checkpoint = POOL_NEW(pool, TrainCheckpoint, 1);
    if (!train_checkpoint_open(pool, folder, checkpoint, error)) {
        error_append(error, CHECKPOINT_REMEDY);
        return false;
    }
    if (!manifest_and_assets_verify(log, &checkpoint->stored, start->checkpoint_index == 0, error))
        return false;
    if (checkpoint->step != step)
        return FAIL_INPUT(error, "%s holds step %lld; give it its own name back, or move it away", folder,
                          (long long)checkpoint->step);
    if (!recipe_continues_checkpoint(pool, job, checkpoint, error))
        return false;

    start->checkpoint = checkpoint;
    start->resumes = true;
    start->progress = (TrainProgress){
        .forked_from = json_from_optional_node(pool, checkpoint->forked_from),
        .started_from = json_from_optional_node(pool, checkpoint->started_from),
    };
    return progress_continue(pool, job, start, error);
}

bool start_point_fall_back(Pool *pool, const TrainJob *job, Log *log, StartPoint *start, Error *error)
{
    while (error->is_corrupt && start->checkpoint_index > 0) {
        remedy_strip(error);
        log_notice(log, "warning: %s; trying the checkpoint before it", error->message);
        start->checkpoint_index--;
        if (start_by_resuming(pool, job, log, start, error))
            return true;
    }
    if (error->is_corrupt && start->run_checkpoints.count) {
        remedy_strip(error);
        error_append(error,
                     "; there is no earlier checkpoint, so restore it, or move the checkpoints away to start again");
    }
    return false;
}

/* Steps that the parent has already trained are not repeated. A recipe that does not begin with those steps, such as
 * an anneal on its own, runs in full after them. */
static bool start_by_forking(Pool *pool, const TrainJob *job, Log *log, StartPoint *start, Error *error)
{
    TrainCheckpoint *parent = POOL_NEW(pool, TrainCheckpoint, 1);
    start->checkpoint = parent;
    ForkParent found;
    if (!fork_parent_find(pool, &job->recipe, &found, error) ||
        !train_checkpoint_open(pool, found.folder, parent, error) ||
        !checkpoint_verify_manifest(&parent->stored, error))
        return false;
    if (!resume_check_model(job, parent, error)) {
        error_append(error, "; a fork keeps its parent's model");
        return false;
    }
    const char *folder = found.name ? found.name : parent->stored.folder;
    json_t *forked_from =
        json_pack("{s:o,s:I,s:o}", "checkpoint", json_string_lossy(path_resolve(pool, folder)), "step",
                  (json_int_t)parent->step, "fingerprint", json_string_lossy(parent->fingerprint));
    start->progress.forked_from = json_own(pool, forked_from);
    start->progress.started_from = json_from_optional_node(pool, parent->started_from);

    if (parent->step < curriculum_steps(&job->recipe.curriculum)) {
        Error difference;
        bool is_final = false;
        if (resume_check(job, parent, &is_final, &difference)) {
            log_notice(log, "forking %s: the recipe begins with its %lld steps and goes on from there", folder,
                       (long long)parent->step);
            return progress_continue(pool, job, start, error);
        }
        log_notice(log, "%s", difference.message);
    }
    log_notice(log, "forking %s: the whole curriculum runs after its %lld steps, counted from 1", folder,
               (long long)parent->step);
    return train_checkpoint_data_positions(pool, parent->positions, &job->recipe.data, &start->progress.origin, error);
}

bool start_point_find(Pool *pool, const TrainJob *job, Log *log, StartPoint *start, Error *error)
{
    CheckpointList list;
    if (!run_list_checkpoints(pool, job->recipe.output, &list, error))
        return false;
    for (int i = 0; i < list.partial.count; i++)
        log_notice(log, "ignoring %s, which was never completed", list.partial.items[i]);
    for (int i = 0; i < list.without_manifest.count; i++)
        log_notice(log, "ignoring %s, which has no " CHECKPOINT_MANIFEST, list.without_manifest.items[i]);
    if (list.count) {
        *start = (StartPoint){.run_checkpoints = list, .checkpoint_index = list.count - 1};
        return start_by_resuming(pool, job, log, start, error) || start_point_fall_back(pool, job, log, start, error);
    }
    *start = (StartPoint){.progress.origin = POOL_NEW(pool, SourcePosition, job->recipe.data.names.count)};
    return !job->recipe.fork || start_by_forking(pool, job, log, start, error);
}

static bool intact_manifest_open(Pool *pool, const char *path, TrainCheckpoint *checkpoint)
{
    Error ignored;
    return train_checkpoint_open(pool, path, checkpoint, &ignored) &&
           checkpoint_verify_manifest(&checkpoint->stored, &ignored);
}

static bool newest_intact_open(Pool *pool, const char *run, TrainCheckpoint *checkpoint)
{
    CheckpointList list;
    if (!run_list_checkpoints(pool, run, &list, &(Error){0}))
        return false;
    for (int i = list.count - 1; i >= 0; i--)
        if (intact_manifest_open(pool, run_checkpoint_path(pool, run, list.steps[i]), checkpoint))
            return true;
    return false;
}

bool start_point_peek(Pool *pool, const Recipe *recipe, TrainCheckpoint *checkpoint)
{
    if (newest_intact_open(pool, recipe->output, checkpoint))
        return true;
    ForkParent parent;
    return recipe->fork && fork_parent_find(pool, recipe, &parent, &(Error){0}) &&
           intact_manifest_open(pool, parent.folder, checkpoint);
}

static bool dropped_records_check(Log *log, const TrainJob *job, Error *error)
{
    const Recipe *recipe = &job->recipe;
    Pool pool = {0};
    TrainCheckpoint checkpoint = {0};
    Recipe saved;
    bool has_begun =
        start_point_peek(&pool, recipe, &checkpoint) && recipe_read(&pool, checkpoint.recipe, &saved, &(Error){0});
    PreviousRun previous = {&saved.data, &saved.curriculum, checkpoint.data};
    bool ok = drop_limits_check(log, &recipe->data, &recipe->curriculum, has_begun ? &previous : NULL, error);
    /* If the run cannot go on with this data at all, that is the error to report. */
    Error resume_error;
    if (!ok && !start_point_find(&pool, job, &(Log){0}, &(StartPoint){0}, &resume_error))
        *error = resume_error;
    pool_free(&pool);
    return ok;
}

bool start_point_check_dropped_records(const World *world, Log *log, const TrainJob *job, Error *error)
{
    return world_all_ok(world, world->rank != 0 || dropped_records_check(log, job, error), error);
}

/* Returns the numerics in which the run would go on training, or NUMERICS_AUTO if it is free to choose. */
static NumericsChoice numerics_so_far(const World *world, const Recipe *recipe)
{
    Pool pool = {0};
    TrainCheckpoint checkpoint;
    NumericsChoice numerics = NUMERICS_AUTO;
    if (recipe->numerics == NUMERICS_AUTO && newest_intact_open(&pool, recipe->output, &checkpoint)) {
        /* A finished run trains again if its last checkpoint proves damaged, but needs no GPU to say it is done. */
        bool finished = checkpoint.step >= curriculum_steps(&recipe->curriculum);
        if (world->on_gpus || !finished)
            numerics = checkpoint.numerics;
    }
    pool_free(&pool);
    return numerics;
}

bool start_point_keep_numerics(const World *world, TrainJob *job, Error *error)
{
    Recipe *recipe = &job->recipe;
    NumericsChoice kept = world->rank == 0 ? numerics_so_far(world, recipe) : NUMERICS_AUTO;
    world_broadcast(world, 0, &kept, sizeof kept);
    if (kept == NUMERICS_FAST && !world->on_gpus)
        return FAIL_INPUT(error,
                          "%s has been trained in fast numerics, which need a GPU for every rank; "
                          "to go on here, add --set numerics=exact",
                          recipe->output);
    if (kept != NUMERICS_AUTO)
        recipe->numerics = kept;
    return true;
}

void start_point_identify_moved_model(const World *world, TrainJob *job)
{
    const Recipe *recipe = &job->recipe;
    Pool pool = {0};
    TrainCheckpoint checkpoint;
    bool has_moved = world->rank == 0 && recipe->from && start_point_peek(&pool, recipe, &checkpoint) &&
                     (!recipe->fork || checkpoint.step < curriculum_steps(&recipe->curriculum)) &&
                     resume_check_model_has_moved(job, &checkpoint);
    pool_free(&pool);
    NumberText fingerprint;
    if (world_max(world, has_moved) && preflight_initial_fingerprint(world, job, &fingerprint, &(Error){0}))
        job->initial_fingerprint = fingerprint;
}
