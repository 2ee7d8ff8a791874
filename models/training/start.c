#include "models/training/start.h"

#include <string.h>

#include "core/json.h"
#include "models/training/history.h"
#include "models/training/run_folder.h"

static bool start_continue(Pool *pool, const Job *job, Start *start, Error *error)
{
    start->progress.step = start->snapshot->step;
    start->progress.diverged_in_a_row = start->snapshot->diverged_in_a_row;
    return snapshot_positions(pool, start->snapshot->origin, &job->recipe.data, &start->progress.origin, error);
}

static bool start_resume(Pool *pool, const Job *job, const Snapshot *parent, Start *start, Error *error)
{
    const Snapshot *snapshot = start->snapshot;
    const Node *recorded = node_get(snapshot->forked_from, "fingerprint");
    /* The same command must work again after an interruption, so a fork of this very parent simply resumes. */
    if (parent && (!recorded || !recorded->text || strcmp(recorded->text, parent->fingerprint) != 0))
        return FAIL_INPUT(
            error,
            "%s already holds a run that is not a fork of %s; give the fork a new output with --set output=FOLDER",
            job->recipe.output, parent->checkpoint.folder);
    if (!history_check(job, snapshot, error)) {
        error_append(error, "; restore it, set another output, or start from that checkpoint with --fork");
        return false;
    }
    start->resumes = true;
    start->progress.forked_from = snapshot->forked_from ? json_own(pool, json_from_node(snapshot->forked_from)) : NULL;
    return start_continue(pool, job, start, error);
}

/* Steps that the checkpoint has already trained are not repeated. A recipe that does not begin with them, such as an
 * anneal on its own, runs in full after them. */
static bool start_fork(Pool *pool, const Job *job, Log *log, Start *start, Error *error)
{
    const Snapshot *parent = start->snapshot;
    const char *folder = parent->checkpoint.folder;
    if (!history_check_model(job, parent, error)) {
        error_append(error, "; a fork keeps its parent's model");
        return false;
    }
    start->progress.forked_from =
        json_own(pool, json_pack("{s:o,s:I,s:o}", "checkpoint", json_text(path_absolute(pool, folder)), "step",
                                 (json_int_t)parent->step, "fingerprint", json_text(parent->fingerprint)));
    Error difference;
    if (parent->step < curriculum_steps(&job->recipe.curriculum) && history_check(job, parent, &difference)) {
        log_notice(log, "forking %s: the recipe begins with its %lld steps and goes on from there", folder,
                   (long long)parent->step);
        return start_continue(pool, job, start, error);
    }
    log_notice(log, "forking %s: the whole curriculum runs after its %lld steps, counted from 1", folder,
               (long long)parent->step);
    return snapshot_positions(pool, parent->positions, &job->recipe.data, &start->progress.origin, error);
}

bool start_find(Pool *pool, const Job *job, const char *fork, Log *log, Start *start, Error *error)
{
    *start = (Start){.progress.origin = POOL_NEW(pool, Position, job->recipe.data.names.count)};
    Snapshot *parent = fork ? POOL_NEW(pool, Snapshot, 1) : NULL;
    CheckpointList own;
    if ((fork && !snapshot_open(pool, fork, parent, error)) ||
        !run_list_checkpoints(pool, job->recipe.output, &own, error))
        return false;
    for (int i = 0; i < own.unfinished.count; i++)
        log_notice(log, "ignoring %s, which was never completed", own.unfinished.items[i]);
    if (!own.count) {
        start->snapshot = parent;
        return !parent || start_fork(pool, job, log, start, error);
    }
    start->snapshot = POOL_NEW(pool, Snapshot, 1);
    return snapshot_open(pool, run_checkpoint_path(pool, job->recipe.output, own.steps[own.count - 1]), start->snapshot,
                         error) &&
           start_resume(pool, job, parent, start, error);
}
