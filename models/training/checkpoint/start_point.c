#include "models/training/checkpoint/start_point.h"

#include <string.h>

#include "core/config/json.h"
#include "data/sources/drop_limits.h"
#include "models/training/checkpoint/fork_parent.h"
#include "models/training/checkpoint/resume_check.h"

static bool start_continue(Pool *pool, const TrainJob *job, StartPoint *start, Error *error)
{
    start->progress.step = start->checkpoint->step;
    start->progress.diverged_in_a_row = start->checkpoint->diverged_in_a_row;
    return train_checkpoint_data_positions(pool, start->checkpoint->origin, &job->recipe.data, &start->progress.origin,
                                           error);
}

static json_t *json_kept(Pool *pool, const Node *node)
{
    return node ? json_own(pool, json_from_node(node)) : NULL;
}

static bool start_after(Pool *pool, const TrainJob *job, TrainCheckpoint *snapshot, StartPoint *start, Error *error)
{
    *start = (StartPoint){.checkpoint = snapshot, .resumes = true};
    start->progress.forked_from = json_kept(pool, snapshot->forked_from);
    start->progress.started_from = json_kept(pool, snapshot->started_from);
    return start_continue(pool, job, start, error);
}

/* The same command must work again after an interruption, though the parent has since moved on or been pruned. */
static bool fork_is_recorded(Pool *pool, const char *fork, const TrainCheckpoint *snapshot)
{
    const Node *folder = node_get(snapshot->forked_from, "checkpoint");
    const Node *fingerprint = node_get(snapshot->forked_from, "fingerprint");
    if (!folder || !folder->text || !fingerprint || !fingerprint->text)
        return false;
    TrainCheckpoint parent;
    Error gone;
    return fork_names_checkpoint(pool, fork, folder->text) ||
           (train_checkpoint_open(pool, fork, &parent, &gone) && strcmp(parent.fingerprint, fingerprint->text) == 0);
}

static const char *remedy_drop(Error *error)
{
    char *remedy = strstr(error->message, CHECKPOINT_REMEDY);
    if (remedy)
        *remedy = '\0';
    return error->message;
}

/* A resume reads no asset, so a changed one costs a run its newest checkpoints but not its last. */
static bool small_files_verify(Log *log, const Checkpoint *checkpoint, bool is_last, Error *error)
{
    if (!checkpoint_verify_manifest(checkpoint, error))
        return false;
    if (checkpoint_verify_assets(checkpoint, error))
        return true;
    if (is_last)
        log_notice(log, "warning: %s; there is no earlier checkpoint, so it is used all the same", remedy_drop(error));
    return is_last;
}

/* From the checkpoint at `own_index`. */
static bool start_resume(Pool *pool, const TrainJob *job, Log *log, StartPoint *start, Error *error)
{
    const Recipe *recipe = &job->recipe;
    StartPoint search = *start;
    int64_t step = search.run_checkpoints.steps[search.checkpoint_index];
    const char *folder = run_checkpoint_path(pool, recipe->output, step);
    TrainCheckpoint *snapshot = POOL_NEW(pool, TrainCheckpoint, 1);
    if (!train_checkpoint_open(pool, folder, snapshot, error)) {
        error_append(error, CHECKPOINT_REMEDY);
        return false;
    }
    if (!small_files_verify(log, &snapshot->stored, search.checkpoint_index == 0, error))
        return false;
    if (snapshot->step != step)
        return FAIL_INPUT(error, "%s holds step %lld; give it its own name back, or move it away", folder,
                          (long long)snapshot->step);
    if (recipe->fork && !fork_is_recorded(pool, recipe->fork, snapshot))
        return FAIL_INPUT(error,
                          "%s already holds a run that is not a fork of %s; drop the fork to resume that run, or give "
                          "the fork a new output with --set output=FOLDER",
                          recipe->output, recipe->fork);
    bool is_final = false;
    if (!resume_check(job, snapshot, &is_final, error)) {
        error_append(
            error, is_final
                       ? "; set another output to start again, and add --fork with that checkpoint to keep its weights"
                       : "; restore it, set another output, or start from that checkpoint with --fork");
        return false;
    }
    bool ok = start_after(pool, job, snapshot, start, error);
    start->run_checkpoints = search.run_checkpoints;
    start->checkpoint_index = search.checkpoint_index;
    return ok;
}

bool start_point_fall_back(Pool *pool, const TrainJob *job, Log *log, StartPoint *start, Error *error)
{
    while (error->is_corrupt && start->checkpoint_index > 0) {
        log_notice(log, "warning: %s; trying the checkpoint before it", remedy_drop(error));
        start->checkpoint_index--;
        if (start_resume(pool, job, log, start, error))
            return true;
    }
    if (error->is_corrupt && start->run_checkpoints.count) {
        remedy_drop(error);
        error_append(error,
                     "; there is no earlier checkpoint, so restore it, or move the checkpoints away to start again");
    }
    return false;
}

/* Steps that the checkpoint has already trained are not repeated. A recipe that does not begin with them, such as an
 * anneal on its own, runs in full after them. */
static bool start_fork(Pool *pool, const TrainJob *job, Log *log, StartPoint *start, Error *error)
{
    start->checkpoint = POOL_NEW(pool, TrainCheckpoint, 1);
    const TrainCheckpoint *parent = start->checkpoint;
    ForkParent found;
    if (!fork_parent_find(pool, &job->recipe, &found, error) ||
        !train_checkpoint_open(pool, found.folder, start->checkpoint, error) ||
        !checkpoint_verify_manifest(&parent->stored, error))
        return false;
    const char *folder = found.name ? found.name : parent->stored.folder;
    if (!resume_check_model(job, parent, error)) {
        error_append(error, "; a fork keeps its parent's model");
        return false;
    }
    start->progress.forked_from =
        json_own(pool, json_pack("{s:o,s:I,s:o}", "checkpoint", json_string_lossy(path_resolve(pool, folder)), "step",
                                 (json_int_t)parent->step, "fingerprint", json_string_lossy(parent->fingerprint)));
    start->progress.started_from = json_kept(pool, parent->started_from);
    Error difference = {0};
    if (parent->step < curriculum_steps(&job->recipe.curriculum) &&
        resume_check(job, parent, &(bool){false}, &difference)) {
        log_notice(log, "forking %s: the recipe begins with its %lld steps and goes on from there", folder,
                   (long long)parent->step);
        return start_continue(pool, job, start, error);
    }
    if (difference.kind)
        log_notice(log, "%s", difference.message);
    log_notice(log, "forking %s: the whole curriculum runs after its %lld steps, counted from 1", folder,
               (long long)parent->step);
    return train_checkpoint_data_positions(pool, parent->positions, &job->recipe.data, &start->progress.origin, error);
}

/* Where the run began: at the recipe's fork, or else with no snapshot. */
static bool start_first(Pool *pool, const TrainJob *job, Log *log, StartPoint *start, Error *error)
{
    *start = (StartPoint){.progress.origin = POOL_NEW(pool, SourcePosition, job->recipe.data.names.count)};
    return !job->recipe.fork || start_fork(pool, job, log, start, error);
}

bool start_point_find(Pool *pool, const TrainJob *job, Log *log, StartPoint *start, Error *error)
{
    CheckpointList own;
    if (!run_list_checkpoints(pool, job->recipe.output, &own, error))
        return false;
    for (int i = 0; i < own.partial.count; i++)
        log_notice(log, "ignoring %s, which was never completed", own.partial.items[i]);
    for (int i = 0; i < own.without_manifest.count; i++)
        log_notice(log, "ignoring %s, which has no " CHECKPOINT_MANIFEST, own.without_manifest.items[i]);
    if (!own.count)
        return start_first(pool, job, log, start, error);
    *start = (StartPoint){.run_checkpoints = own, .checkpoint_index = own.count - 1};
    return start_resume(pool, job, log, start, error) || start_point_fall_back(pool, job, log, start, error);
}

/* start_point_find reports what is wrong with a checkpoint. */
static bool newest_readable(Pool *pool, const char *run, TrainCheckpoint *snapshot)
{
    CheckpointList own;
    Error none;
    for (int i = run_list_checkpoints(pool, run, &own, &none) ? own.count : 0; i-- > 0;)
        if (train_checkpoint_open(pool, run_checkpoint_path(pool, run, own.steps[i]), snapshot, &none))
            return true;
    return false;
}

bool start_point_check_dropped_records(const World *world, Log *log, const TrainJob *job, Error *error)
{
    const Recipe *recipe = &job->recipe;
    Pool pool = {0};
    TrainCheckpoint last = {0};
    Recipe before;
    Error reported_later;
    ForkParent parent;
    bool has_begun = (newest_readable(&pool, recipe->output, &last) ||
                      (recipe->fork && fork_parent_find(&pool, recipe, &parent, &reported_later) &&
                       train_checkpoint_open(&pool, parent.folder, &last, &reported_later))) &&
                     recipe_read(&pool, last.recipe, &before, &reported_later);
    PreviousRun precedent = {&before.data, &before.curriculum, last.data};
    bool ok = drop_limits_check(log, &recipe->data, &recipe->curriculum, has_begun ? &precedent : NULL, error);
    /* That the run cannot go on with this data at all is the greater news. */
    Error hindrance;
    if (!ok && !start_point_find(&pool, job, &(Log){0}, &(StartPoint){0}, &hindrance))
        *error = hindrance;
    pool_free(&pool);
    return world_all_ok(world, ok, error);
}

bool start_point_keep_numerics(const World *world, TrainJob *job, Error *error)
{
    Recipe *recipe = &job->recipe;
    Pool pool = {0};
    TrainCheckpoint last;
    /* A finished run trains again if its last checkpoint proves damaged, but needs no GPU to say that it has finished.
     */
    bool goes_on = recipe->numerics == NUMERICS_AUTO && newest_readable(&pool, recipe->output, &last) &&
                   (world->on_gpus || last.step < curriculum_steps(&recipe->curriculum));
    NumericsChoice kept = (NumericsChoice)world_max(world, goes_on ? last.numerics : NUMERICS_AUTO);
    pool_free(&pool);
    if (kept == NUMERICS_FAST && !world->on_gpus)
        return FAIL_INPUT(error,
                          "%s has been trained in fast numerics, which need a GPU for every rank; "
                          "to go on here, add --set numerics=exact",
                          recipe->output);
    recipe->numerics = kept ? kept : recipe->numerics;
    return true;
}
