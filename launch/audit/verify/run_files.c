#include "launch/audit/verify/verifier.h"

#include <string.h>

#include "core/config/json.h"
#include "launch/audit/run_reader/config_diff.h"
#include "launch/audit/run_reader/recorded_job.h"
#include "models/lock/lock.h"
#include "models/training/checkpoint/resume_check.h"

/* With the whole config, whose end tokens and context length bear on what the model does. */
static json_t *recipe_facts(Pool *pool, const TrainJob *job)
{
    json_t *facts = job_to_comparable_json(pool, job, NULL);
    json_object_set(json_object_get(json_object_get(facts, RECIPE_KEY), "model"), "config", job->model.config);
    return facts;
}

/* A resume may have changed what lies ahead and not yet have saved. Once nothing lies ahead, the two must agree. */
static void resolved_inspect(Verifier *inspection, const TrainJob *job, const RunCheckpoint *newest)
{
    Pool *pool = inspection->pool;
    const char *path = inspection->run->recipe_path;
    TrainJob saved;
    Error error;
    if (!recorded_job_from_checkpoint(pool, newest, &saved, &error))
        return;
    bool finished = curriculum_steps(&job->recipe.curriculum) <= newest->step;
    bool allowed = !finished && resume_check(job, &newest->train, &(bool){false}, &error);
    ConfigDiff differences = config_diff_find(pool, recipe_facts(pool, job), recipe_facts(pool, &saved));
    for (const ConfigDifference *item = differences.items; item < differences.items + differences.count; item++) {
        const char *key = item->key + strlen(RECIPE_KEY ".");
        const char *message =
            pool_format(pool, "%s: %s is %s, and in %s it is %s", path, key, json_value_text(pool, item->a),
                        newest->folder, json_value_text(pool, item->b));
        if (item->changes_results && !allowed)
            verifier_add_fault(inspection, (VerifyFault){path, key}, "%s", message);
        else
            verifier_add_note(inspection, "%s, which changes no step that has been saved", message);
    }
}

/* What the lock must say, as far as a manifest knows. */
static json_t *lock_expect(Pool *pool, const json_t *lock, const RunCheckpoint *newest, const TrainJob *job)
{
    json_t *expected =
        json_own(pool, json_pack("{s:O*,s:s?,s:o}", "operator_versions",
                                 json_object_get(newest->manifest, "operator_versions"), "tokenizer",
                                 model_assets_tokenizer_id(&job->assets), "data", dataset_identity(&job->recipe.data)));
    /* A later MINX may know more of a config's keys than the one that wrote the lock. */
    json_t *config = json_copy(json_object_get(lock, "config"));
    json_object_update_existing(config, job->model.settings);
    json_object_set_new(expected, "config", config);
    if (!newest->train.forked_from && !newest->train.started_from)
        json_object_set_new(expected, "starting_weights", json_pack("{s:I}", "seed", (json_int_t)job->recipe.seed));
    return expected;
}

/* A lock from a resume that has saved nothing yet speaks of no checkpoint. */
static void lock_inspect(Verifier *inspection, const RunCheckpoint *newest)
{
    Pool *pool = inspection->pool;
    const RunReader *dossier = inspection->run;
    const char *path = path_join(pool, dossier->path, LOCK_FILE);
    if (dossier->lock_error)
        verifier_add_fault(inspection, (VerifyFault){path}, "%s", dossier->lock_error);
    else if (!dossier->lock && newest)
        verifier_add_fault(inspection, (VerifyFault){path}, "%s is missing", path);
    else if (dossier->lock && strcmp(text_at(dossier->lock, "subject"), lock_subject_names[LOCK_OF_RUN]) != 0)
        verifier_add_fault(inspection, (VerifyFault){path, "subject"}, "%s is not the lock of a run", path);
    TrainJob job;
    if (!dossier->lock || !newest || count_at(dossier->lock, "first_step") > newest->step ||
        !recorded_job_from_checkpoint(pool, newest, &job, &(Error){0}))
        return;
    inspection->lock_was_compared = true;
    json_t *saved = lock_expect(pool, dossier->lock, newest, &job);
    json_t *locked = json_own(pool, json_copy(saved));
    json_object_update_existing(locked, dossier->lock);
    ConfigDiff differences = config_diff_find(pool, locked, saved);
    for (const ConfigDifference *item = differences.items; item < differences.items + differences.count; item++)
        verifier_add_fault(inspection, (VerifyFault){path, item->key}, "%s: %s is %s, and in %s it is %s", path,
                           item->key, json_value_text(pool, item->a), newest->folder, json_value_text(pool, item->b));
}

void verify_run_files(Verifier *inspection)
{
    const RunReader *dossier = inspection->run;
    lock_inspect(inspection, run_reader_latest(dossier));
    TrainJob job;
    Error error;
    if (!recorded_job_from_run(inspection->pool, dossier, &job, &error))
        verifier_add_fault(inspection, (VerifyFault){dossier->recipe_path}, "%s", error.message);
    else if (run_reader_latest(dossier))
        resolved_inspect(inspection, &job, run_reader_latest(dossier));
}
