/* Checks a run's recipe.resolved.yaml and minx.lock against its latest checkpoint. */
#include "launch/audit/verify/verifier.h"

#include <string.h>

#include "core/config/json.h"
#include "launch/audit/run_reader/config_diff.h"
#include "launch/audit/run_reader/recorded_job.h"
#include "models/lock/lock.h"
#include "models/nn/lora_identity.h"
#include "models/training/checkpoint/resume_check.h"

/* Describes a job with its whole model config, whose EOS tokens and context length change what the model does. */
static json_t *recipe_with_config(Pool *pool, const TrainJob *job)
{
    json_t *description = job_to_comparable_json(pool, job, NULL);
    json_object_set(json_object_get(json_object_get(description, RECIPE_KEY), "model"), "config", job->model.config);
    return description;
}

/* A resume may have changed what lies ahead and not yet have saved. Once nothing lies ahead, the two must agree. */
static void resolved_recipe_check(Verifier *verifier, const TrainJob *job, const RunCheckpoint *latest)
{
    Pool *pool = verifier->pool;
    const char *path = verifier->run->recipe_path;
    TrainJob recorded;
    Error error;
    if (!recorded_job_from_checkpoint(pool, latest, &recorded, &error))
        return;
    bool finished = curriculum_steps(&job->recipe.curriculum) <= latest->step;
    bool allowed = !finished && resume_check(job, &latest->train, &(bool){false}, &error);
    ConfigDiff differences = config_diff_find(pool, recipe_with_config(pool, job), recipe_with_config(pool, &recorded));
    for (const ConfigDifference *item = differences.items; item < differences.items + differences.count; item++) {
        const char *key = item->key + strlen(RECIPE_KEY ".");
        const char *message =
            pool_format(pool, "%s: %s is %s, and in %s it is %s", path, key, json_value_text(pool, item->a),
                        latest->folder, json_value_text(pool, item->b));
        if (item->changes_results && !allowed)
            verifier_add_fault(verifier, (VerifyFault){path, key}, "%s", message);
        else
            verifier_add_note(verifier, "%s, which changes no step that has been saved", message);
    }
}

/* Returns what the lock must say, as far as a manifest knows. */
static json_t *expected_lock_build(Pool *pool, const json_t *lock, const RunCheckpoint *latest, const TrainJob *job)
{
    json_t *expected =
        json_own(pool, json_pack("{s:O*,s:s?,s:o}", "operator_versions",
                                 json_object_get(latest->manifest, "operator_versions"), "tokenizer",
                                 model_assets_tokenizer_id(&job->assets), "data", dataset_identity(&job->recipe.data)));
    /* A later MINX may know more of a config's keys than the one that wrote the lock. */
    json_t *config = json_copy(json_object_get(lock, "config"));
    json_object_update_existing(config, job->model.settings);
    json_object_set_new(expected, "config", config);
    if (job->model.lora) {
        json_object_set_new(config, "lora_sha256", json_string(lora_digest(&job->model).hex));
        json_object_set_new(expected, "base", json_pack("{s:s}", "sha256", run_checkpoint_base_digest(latest)));
    }
    if (!latest->train.forked_from && !latest->train.started_from)
        json_object_set_new(expected, "starting_weights", json_pack("{s:I}", "seed", (json_int_t)job->recipe.seed));
    return expected;
}

/* A lock from a resume that has saved nothing yet describes no checkpoint, and so is not compared. */
static void lock_check(Verifier *verifier, const RunCheckpoint *latest)
{
    Pool *pool = verifier->pool;
    const RunReader *run = verifier->run;
    const char *path = path_join(pool, run->path, LOCK_FILE);
    if (run->lock_error)
        verifier_add_fault(verifier, (VerifyFault){path}, "%s", run->lock_error);
    else if (!run->lock && latest)
        verifier_add_fault(verifier, (VerifyFault){path}, "%s is missing", path);
    else if (run->lock && strcmp(text_at(run->lock, "subject"), lock_subject_names[LOCK_OF_RUN]) != 0)
        verifier_add_fault(verifier, (VerifyFault){path, "subject"}, "%s is not the lock of a run", path);
    TrainJob job;
    if (!run->lock || !latest || count_at(run->lock, "first_step") > latest->step ||
        !recorded_job_from_checkpoint(pool, latest, &job, &(Error){0}))
        return;
    verifier->lock_was_compared = true;
    json_t *recorded = expected_lock_build(pool, run->lock, latest, &job);
    json_t *locked = json_own(pool, json_copy(recorded));
    json_object_update_existing(locked, run->lock);
    ConfigDiff differences = config_diff_find(pool, locked, recorded);
    for (const ConfigDifference *item = differences.items; item < differences.items + differences.count; item++)
        verifier_add_fault(verifier, (VerifyFault){path, item->key}, "%s: %s is %s, and in %s it is %s", path,
                           item->key, json_value_text(pool, item->a), latest->folder, json_value_text(pool, item->b));
}

void verify_run_files(Verifier *verifier)
{
    const RunReader *run = verifier->run;
    lock_check(verifier, run_reader_latest(run));
    TrainJob job;
    Error error;
    if (!recorded_job_from_run(verifier->pool, run, &job, &error))
        verifier_add_fault(verifier, (VerifyFault){run->recipe_path}, "%s", error.message);
    else if (run_reader_latest(run))
        resolved_recipe_check(verifier, &job, run_reader_latest(run));
}
