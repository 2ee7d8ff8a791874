/* Finds the best checkpoint from the run's metrics, so that it needs no file of its own. */
#include "models/weights/checkpoint/best_checkpoint.h"

#include <math.h>
#include <string.h>

#include "models/weights/checkpoint/metrics_lines.h"
#include "models/weights/checkpoint/run_folder.h"
#include "optim/curriculum.h"
#include "parallel/checkpoint/checkpoint.h"

#define BEST_SUFFIX "@best"

Evaluations run_read_evaluations(Pool *pool, const char *run, int64_t first_step, int64_t last_step)
{
    Evaluations evaluations = {0};
    const char *path = path_join(pool, run, METRICS_FILE);
    FILE *file = fopen(path, "re");
    if (!file)
        return evaluations;
    json_t *line = NULL;
    while (metrics_line_next(file, last_step, &line)) {
        Evaluation evaluation = {metrics_line_step(line), metrics_line_number(line, "val_loss")};
        if (evaluation.step >= first_step && json_object_get(line, "val_loss"))
            POOL_APPEND(pool, evaluations.items, evaluations.count, evaluation);
    }
    fclose(file);
    return evaluations;
}

/* Reads the evaluations that can be compared with that of the run's checkpoint of `step`, as its recipe tells. */
static bool comparable_evaluations_read(Pool *pool, const char *run, int64_t step, Evaluations *evaluations,
                                        Error *error)
{
    Checkpoint checkpoint;
    if (!checkpoint_open(pool, run_checkpoint_path(pool, run, step), &checkpoint, error))
        return false;
    const Node *recipe = node_get(checkpoint.manifest, "recipe");
    const Node *sources = node_get(node_get(recipe, "data"), "sources");
    StringList names = {0};
    for (int i = 0; sources && sources->kind == NODE_MAP && i < sources->count; i++)
        POOL_APPEND(pool, names.items, names.count, sources->children[i]->key);
    const Node *stages = node_get(recipe, "curriculum");
    Curriculum curriculum = {0};
    if (stages && !curriculum_read(pool, stages, names, &curriculum, error))
        return false;
    *evaluations = run_read_evaluations(pool, run, curriculum_comparable_since(&curriculum, step), step);
    return true;
}

const char *path_without_best(Pool *pool, const char *path)
{
    const char *suffix = strrchr(path, '@');
    bool has_suffix =
        suffix && (strcmp(suffix, BEST_SUFFIX) == 0 || strcmp(suffix, BEST_SUFFIX "/") == 0) && path_is_absent(path);
    return has_suffix ? pool_strndup(pool, path, (size_t)(suffix - path)) : path;
}

/* Of equal losses the later one counts, as in pruning. Both lists ascend. */
static Evaluation lowest_find(Evaluations evaluations, const CheckpointList *saved)
{
    Evaluation lowest = {.loss = INFINITY};
    int next = 0;
    for (const Evaluation *item = evaluations.items; item && item < evaluations.items + evaluations.count; item++) {
        while (saved && next < saved->count - 1 && saved->steps[next] < item->step)
            next++;
        if ((!saved || saved->steps[next] == item->step) && item->loss <= lowest.loss)
            lowest = *item;
    }
    return lowest;
}

bool path_resolve_best(Pool *pool, Log *log, const char **path, Error *error)
{
    const char *run = path_without_best(pool, *path);
    if (run == *path || !path_is_folder(run))
        return true;
    CheckpointList saved;
    if (!run_list_checkpoints(pool, run, &saved, error))
        return false;
    if (!saved.count)
        return FAIL_INPUT(error, "%s holds no run with a checkpoint, so it has no " BEST_SUFFIX, run);

    Evaluations evaluations;
    if (!comparable_evaluations_read(pool, run, saved.steps[saved.count - 1], &evaluations, error))
        return false;
    Evaluation best = lowest_find(evaluations, &saved);
    if (!best.step)
        return FAIL_INPUT(error,
                          "%s has no " BEST_SUFFIX ", since " METRICS_FILE " has no val_loss for any checkpoint of its "
                          "latest stage; leave " BEST_SUFFIX " out, or give a source `validation` and train again",
                          run);
    log_notice(log, "%s is step %lld, with val_loss %.4f", *path, (long long)best.step, best.loss);
    Evaluation lowest = lowest_find(evaluations, NULL);
    if (lowest.loss < best.loss)
        log_notice(log, "step %lld had %.4f, but has no checkpoint; with eval.patience a run saves each new best",
                   (long long)lowest.step, lowest.loss);
    *path = run_checkpoint_path(pool, run, best.step);
    return true;
}
