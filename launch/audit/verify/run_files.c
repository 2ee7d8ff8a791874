#include "launch/audit/verify/inspection.h"

#include <string.h>

#include "core/json.h"
#include "launch/audit/dossier/differences.h"
#include "launch/audit/dossier/jobs.h"
#include "models/lock/lock.h"
#include "models/training/history.h"

/* With the whole config, whose end tokens and context length bear on what the model does. */
static json_t *recipe_facts(Pool *pool, const Job *job)
{
    json_t *facts = facts_describe(pool, job, NULL);
    json_object_set(json_object_get(json_object_get(facts, RECIPE_FACTS), "model"), "config", job->model.config);
    return facts;
}

/* A resume may have changed what lies ahead and not yet have saved. Once nothing lies ahead, the two must agree. */
static void resolved_inspect(Inspection *inspection, const Job *job, const Saved *newest)
{
    Pool *pool = inspection->pool;
    const char *path = inspection->dossier->recipe;
    Job saved;
    Error error;
    if (!saved_job(pool, newest, &saved, &error))
        return;
    bool finished = curriculum_steps(&job->recipe.curriculum) <= newest->step;
    bool allowed = !finished && history_check(job, &newest->snapshot, &(bool){false}, &error);
    Differences differences = differences_find(pool, recipe_facts(pool, job), recipe_facts(pool, &saved));
    for (const Difference *item = differences.items; item < differences.items + differences.count; item++) {
        const char *key = item->key + strlen(RECIPE_FACTS ".");
        const char *message = pool_format(pool, "%s: %s is %s, and in %s it is %s", path, key,
                                          value_text(pool, item->a), newest->folder, value_text(pool, item->b));
        if (item->matters && !allowed)
            fault_add(inspection, (Fault){path, key}, "%s", message);
        else
            note_add(inspection, "%s, which changes no step that has been saved", message);
    }
}

/* What the lock must say, as far as a manifest knows. */
static json_t *lock_expect(Pool *pool, const json_t *lock, const Saved *newest, const Job *job)
{
    json_t *expected =
        json_own(pool, json_pack("{s:O*,s:s?,s:o}", "operator_versions",
                                 json_object_get(newest->manifest, "operator_versions"), "tokenizer",
                                 companions_identity(&job->companions), "data", dataset_identity(&job->recipe.data)));
    /* A later MINX may know more of a config's keys than the one that wrote the lock. */
    json_t *config = json_copy(json_object_get(lock, "config"));
    json_object_update_existing(config, job->model.settings);
    json_object_set_new(expected, "config", config);
    if (!newest->snapshot.forked_from && !newest->snapshot.started_from)
        json_object_set_new(expected, "starting_weights", json_pack("{s:I}", "seed", (json_int_t)job->recipe.seed));
    return expected;
}

/* A lock from a resume that has saved nothing yet speaks of no checkpoint. */
static void lock_inspect(Inspection *inspection, const Saved *newest)
{
    Pool *pool = inspection->pool;
    const Dossier *dossier = inspection->dossier;
    const char *path = path_join(pool, dossier->path, LOCK_FILE);
    if (dossier->lock_fault)
        fault_add(inspection, (Fault){path}, "%s", dossier->lock_fault);
    else if (!dossier->lock && newest)
        fault_add(inspection, (Fault){path}, "%s is missing", path);
    else if (dossier->lock && strcmp(text_at(dossier->lock, "subject"), lock_subject_names[LOCK_OF_RUN]) != 0)
        fault_add(inspection, (Fault){path, "subject"}, "%s is not the lock of a run", path);
    Job job;
    if (!dossier->lock || !newest || count_at(dossier->lock, "first_step") > newest->step ||
        !saved_job(pool, newest, &job, &(Error){0}))
        return;
    inspection->lock_was_compared = true;
    json_t *saved = lock_expect(pool, dossier->lock, newest, &job);
    json_t *locked = json_own(pool, json_copy(saved));
    json_object_update_existing(locked, dossier->lock);
    Differences differences = differences_find(pool, locked, saved);
    for (const Difference *item = differences.items; item < differences.items + differences.count; item++)
        fault_add(inspection, (Fault){path, item->key}, "%s: %s is %s, and in %s it is %s", path, item->key,
                  value_text(pool, item->a), newest->folder, value_text(pool, item->b));
}

void run_files_inspect(Inspection *inspection)
{
    const Dossier *dossier = inspection->dossier;
    lock_inspect(inspection, dossier_newest(dossier));
    Job job;
    Error error;
    if (!dossier_job(inspection->pool, dossier, &job, &error))
        fault_add(inspection, (Fault){dossier->recipe}, "%s", error.message);
    else if (dossier_newest(dossier))
        resolved_inspect(inspection, &job, dossier_newest(dossier));
}
