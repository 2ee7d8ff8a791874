#include "launch/audit/verify/inspection.h"

#include <string.h>

#include "core/json.h"
#include "launch/audit/dossier/differences.h"
#include "launch/audit/dossier/jobs.h"
#include "models/lock/lock.h"
#include "models/training/history.h"

/* A fork's parent belongs to another run, and whatever lies at its path now may be a third. */
static void fork_inspect(Inspection *inspection, const json_t *parent)
{
    const char *path = text_at(parent, "path");
    bool found = strcmp(manifest_digest(inspection->pool, path).hex, text_at(parent, "manifest_sha256")) == 0;
    note_add(inspection,
             found ? "the run is a fork of %s, whose manifest is the one recorded; verify that too"
                   : "the run is a fork of %s, which is not there as recorded and was not checked",
             path);
}

/* `before` is the checkpoint before it in the folder, or NULL. */
static void parent_inspect(Inspection *inspection, const Saved *saved, const Saved *before)
{
    const json_t *parent = json_object_get(saved->manifest, "parent");
    int64_t step = saved_parent_step(saved);
    if (before && step < before->step)
        manifest_fault(inspection, saved, "parent", "passes over %s, so the two are not of one run", before->folder);
    else if (step >= saved->step)
        manifest_fault(inspection, saved, "parent.step", "is %lld, which is not before its own", (long long)step);
    else if (!step && json_is_object(parent))
        fork_inspect(inspection, parent);
    if (!before || before->step != step || !before->manifest)
        return;
    const char *path = path_join(inspection->pool, before->folder, CHECKPOINT_MANIFEST);
    Digest digest = manifest_digest(inspection->pool, before->folder);
    if (strcmp(digest.hex, text_at(parent, "manifest_sha256")) != 0)
        fault_add(inspection, (Fault){path, "parent.manifest_sha256", step},
                  "%s has the SHA-256 %s, and its child %s says %s", path, digest.hex, saved->folder,
                  text_at(parent, "manifest_sha256"));
}

/* What a resume would have refused. A recipe that cannot be read has its fault already. */
static void history_inspect(Inspection *inspection, const Saved *saved, const Saved *before)
{
    Pool pool = {0};
    Job job;
    Error error;
    if (saved_job(&pool, before, &job, &error) && saved_job(&pool, saved, &job, &error) &&
        !history_check(&job, &before->snapshot, &(bool){false}, &error))
        fault_add(inspection, (Fault){path_join(inspection->pool, saved->folder, CHECKPOINT_MANIFEST), "recipe"}, "%s",
                  error.message);
    pool_free(&pool);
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
    Differences differences =
        differences_find(pool, facts_describe(pool, job, NULL), facts_describe(pool, &saved, NULL));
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

/* A resume makes a new digest of whatever metrics it finds, and the checkpoints with the old one may be gone. */
static void lineage_inspect(Inspection *inspection, const Saved *newest)
{
    const char *path = inspection->dossier->metrics;
    Range own = saved_stretches(newest);
    for (int64_t i = own.first; i < range_end(own); i++) {
        int64_t step = count_at(saved_stretch(newest, i), "first_step") - 1;
        if (json_object_get(saved_stretch(newest, i), "metrics_changed"))
            fault_add(inspection, (Fault){path, "metrics_changed", 1, step},
                      "%s had been changed when the run resumed after step %lld, as the lineage in %s records", path,
                      (long long)step, newest->folder);
    }
}

/* A lock from a resume that has saved nothing yet speaks of no checkpoint. */
static void lock_inspect(Inspection *inspection, const Saved *newest)
{
    Pool *pool = inspection->pool;
    const Dossier *dossier = inspection->dossier;
    const char *path = path_join(pool, dossier->path, LOCK_FILE);
    if (dossier->lock_fault)
        fault_add(inspection, (Fault){path}, "%s", dossier->lock_fault);
    Job job;
    if (!dossier->lock || !newest || count_at(dossier->lock, "first_step") > newest->step ||
        !saved_job(pool, newest, &job, &(Error){0}))
        return;
    json_t *saved = json_own(
        pool, json_pack("{s:O*,s:s?,s:o}", "operator_versions", json_object_get(newest->manifest, "operator_versions"),
                        "tokenizer", companions_identity(&job.companions), "data", dataset_identity(&job.recipe.data)));
    json_t *locked = json_own(pool, json_copy(saved));
    json_object_update_existing(locked, dossier->lock);
    Differences differences = differences_find(pool, locked, saved);
    for (const Difference *item = differences.items; item < differences.items + differences.count; item++)
        fault_add(inspection, (Fault){path, item->key}, "%s: %s is %s, and in %s it is %s", path, item->key,
                  value_text(pool, item->a), newest->folder, value_text(pool, item->b));
}

void chain_inspect(Inspection *inspection)
{
    const Dossier *dossier = inspection->dossier;
    for (int i = 0; i < dossier->list.bare.count; i++) {
        const char *path = path_join(inspection->pool, dossier->list.bare.items[i], CHECKPOINT_MANIFEST);
        fault_add(inspection, (Fault){path}, "%s is missing", path);
    }
    for (int i = 0; i < dossier->list.partial.count; i++)
        note_add(inspection, "%s was never completed, and was not checked", dossier->list.partial.items[i]);
    for (const Saved *saved = dossier->saved; saved < dossier->saved + dossier->count; saved++) {
        const Saved *before = saved > dossier->saved ? saved - 1 : NULL;
        if (saved->manifest)
            parent_inspect(inspection, saved, before);
        if (saved->manifest && before && before->manifest)
            history_inspect(inspection, saved, before);
    }
    lineage_inspect(inspection, dossier_newest(dossier));
    lock_inspect(inspection, dossier_newest(dossier));
    Job job;
    Error error;
    if (!dossier_job(inspection->pool, dossier, &job, &error))
        fault_add(inspection, (Fault){dossier->recipe}, "%s", error.message);
    else if (dossier_newest(dossier))
        resolved_inspect(inspection, &job, dossier_newest(dossier));
}
