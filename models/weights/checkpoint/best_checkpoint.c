/* Finds the best checkpoint from the run's metrics, so that it needs no file of its own. */
#include "models/weights/checkpoint/best_checkpoint.h"

#include <math.h>
#include <string.h>

#include "models/weights/checkpoint/metrics_lines.h"
#include "models/weights/checkpoint/run_folder.h"

#define BEST_SUFFIX "@best"

static bool key_equals(const json_t *a, const json_t *b, const char *key)
{
    const json_t *first = json_object_get(a, key);
    const json_t *second = json_object_get(b, key);
    return first == second || json_equal(first, second);
}

/* Only the lines of DPO and GRPO name their objective. */
static bool lines_share_measure(const json_t *a, const json_t *b)
{
    return key_equals(a, b, "objective") && (!json_object_get(a, "objective") || key_equals(a, b, "stage"));
}

Evaluations run_read_evaluations(Pool *pool, const char *run, int64_t last_step)
{
    Evaluations evaluations = {0};
    const char *path = path_join(pool, run, METRICS_FILE);
    FILE *file = fopen(path, "re");
    if (!file)
        return evaluations;
    json_t *line = NULL, *previous = NULL;
    while (metrics_line_next(file, last_step, &line)) {
        if (!lines_share_measure(previous, line))
            evaluations = (Evaluations){0};
        Evaluation evaluation = {metrics_line_step(line), metrics_line_number(line, "val_loss")};
        if (json_object_get(line, "val_loss"))
            POOL_APPEND(pool, evaluations.items, evaluations.count, evaluation);
        json_decref(previous);
        previous = json_incref(line);
    }
    json_decref(previous);
    fclose(file);
    return evaluations;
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

    Evaluations evaluations = run_read_evaluations(pool, run, saved.steps[saved.count - 1]);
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
