#include "models/training/start.h"

#include <string.h>

#include "core/json.h"
#include "models/training/history.h"
#include "models/weights/run_folder.h"

static bool start_continue(Pool *pool, const Job *job, Start *start, Error *error)
{
    start->progress.step = start->snapshot->step;
    start->progress.diverged_in_a_row = start->snapshot->diverged_in_a_row;
    return snapshot_positions(pool, start->snapshot->origin, &job->recipe.data, &start->progress.origin, error);
}

static json_t *json_kept(Pool *pool, const Node *node)
{
    return node ? json_own(pool, json_from_node(node)) : NULL;
}

bool start_after(Pool *pool, const Job *job, Snapshot *snapshot, Start *start, Error *error)
{
    *start = (Start){snapshot, .resumes = true};
    start->progress.forked_from = json_kept(pool, snapshot->forked_from);
    start->progress.started_from = json_kept(pool, snapshot->started_from);
    return start_continue(pool, job, start, error);
}

/* The same command must work again after an interruption, though the parent has since moved on or been pruned. */
static bool fork_is_recorded(Pool *pool, const char *fork, const Snapshot *snapshot)
{
    const Node *folder = node_get(snapshot->forked_from, "checkpoint");
    const Node *fingerprint = node_get(snapshot->forked_from, "fingerprint");
    if (!folder || !folder->text || !fingerprint || !fingerprint->text)
        return false;
    const char *asked = path_resolve(pool, fork);
    const char *run = path_parent(pool, path_parent(pool, folder->text));
    Snapshot parent;
    Error gone;
    return strcmp(asked, folder->text) == 0 || strcmp(asked, run) == 0 ||
           (snapshot_open(pool, fork, &parent, &gone) && strcmp(parent.fingerprint, fingerprint->text) == 0);
}

static bool start_resume(Pool *pool, const Job *job, int64_t step, Start *start, Error *error)
{
    const Recipe *recipe = &job->recipe;
    const char *folder = run_checkpoint_path(pool, recipe->output, step);
    Snapshot *snapshot = POOL_NEW(pool, Snapshot, 1);
    if (!snapshot_open(pool, folder, snapshot, error)) {
        error_append(error, "; restore it, or move that checkpoint away to use an earlier one");
        return false;
    }
    if (snapshot->step != step)
        return FAIL_INPUT(error, "%s holds step %lld; give it its own name back, or move it away", folder,
                          (long long)snapshot->step);
    if (recipe->fork && !fork_is_recorded(pool, recipe->fork, snapshot))
        return FAIL_INPUT(error,
                          "%s already holds a run that is not a fork of %s; drop the fork to resume that run, or give "
                          "the fork a new output with --set output=FOLDER",
                          recipe->output, recipe->fork);
    if (!history_check(job, snapshot, error)) {
        error_append(error, "; restore it, set another output, or start from that checkpoint with --fork");
        return false;
    }
    return start_after(pool, job, snapshot, start, error);
}

/* Steps that the checkpoint has already trained are not repeated. A recipe that does not begin with them, such as an
 * anneal on its own, runs in full after them. */
static bool start_fork(Pool *pool, const Job *job, Log *log, Start *start, Error *error)
{
    start->snapshot = POOL_NEW(pool, Snapshot, 1);
    if (!snapshot_open(pool, job->recipe.fork, start->snapshot, error))
        return false;
    const Snapshot *parent = start->snapshot;
    const char *folder = parent->checkpoint.folder;
    if (!history_check_model(job, parent, error)) {
        error_append(error, "; a fork keeps its parent's model");
        return false;
    }
    start->progress.forked_from =
        json_own(pool, json_pack("{s:o,s:I,s:o}", "checkpoint", json_text(path_resolve(pool, folder)), "step",
                                 (json_int_t)parent->step, "fingerprint", json_text(parent->fingerprint)));
    start->progress.started_from = json_kept(pool, parent->started_from);
    Error difference = {0};
    if (parent->step < curriculum_steps(&job->recipe.curriculum) && history_check(job, parent, &difference)) {
        log_notice(log, "forking %s: the recipe begins with its %lld steps and goes on from there", folder,
                   (long long)parent->step);
        return start_continue(pool, job, start, error);
    }
    if (difference.kind)
        log_notice(log, "%s", difference.message);
    log_notice(log, "forking %s: the whole curriculum runs after its %lld steps, counted from 1", folder,
               (long long)parent->step);
    return snapshot_positions(pool, parent->positions, &job->recipe.data, &start->progress.origin, error);
}

bool start_first(Pool *pool, const Job *job, Log *log, Start *start, Error *error)
{
    *start = (Start){.progress.origin = POOL_NEW(pool, Position, job->recipe.data.names.count)};
    return !job->recipe.fork || start_fork(pool, job, log, start, error);
}

bool start_find(Pool *pool, const Job *job, Log *log, Start *start, Error *error)
{
    CheckpointList own;
    if (!run_list_checkpoints(pool, job->recipe.output, &own, error))
        return false;
    for (int i = 0; i < own.partial.count; i++)
        log_notice(log, "ignoring %s, which was never completed", own.partial.items[i]);
    for (int i = 0; i < own.bare.count; i++)
        log_notice(log, "ignoring %s, which has no " CHECKPOINT_MANIFEST, own.bare.items[i]);
    return own.count ? start_resume(pool, job, own.steps[own.count - 1], start, error)
                     : start_first(pool, job, log, start, error);
}

bool start_keep_numerics(const World *world, Job *job, Error *error)
{
    Recipe *recipe = &job->recipe;
    Pool pool = {0};
    Snapshot last;
    Error none; /* start_find reports what is wrong with a checkpoint */
    bool goes_on = recipe->numerics == NUMERICS_AUTO && snapshot_open(&pool, recipe->output, &last, &none) &&
                   last.step < curriculum_steps(&recipe->curriculum);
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
