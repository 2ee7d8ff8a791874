#include "launch/audit/verify/verifier.h"

#include <string.h>

#include "launch/audit/run_reader/config_diff.h"
#include "launch/audit/run_reader/recorded_job.h"
#include "models/training/checkpoint/lineage.h"
#include "models/training/checkpoint/resume_check.h"

/* A fork's parent belongs to another run, and whatever lies at its path now may be a third. */
static void fork_inspect(Pool *pool, Verifier *inspection, const json_t *parent)
{
    const char *path = text_at(parent, "path");
    bool found = strcmp(manifest_file_digest(pool, path).hex, text_at(parent, "manifest_sha256")) == 0;
    verifier_add_note(inspection,
                      found ? "the run is a fork of %s, whose manifest is the one recorded; verify that too"
                            : "the run is a fork of %s, which is not there as recorded and was not checked",
                      path);
}

static void parent_inspect(Pool *pool, Verifier *inspection, const RunCheckpoint *saved, const RunCheckpoint *before)
{
    const json_t *parent = json_object_get(saved->manifest, "parent");
    int64_t step = run_checkpoint_parent_step(saved);
    if (before && step < before->step)
        verifier_add_manifest_fault(inspection, saved, "parent", "passes over %s, so the two are not of one run",
                                    before->folder);
    else if (step >= saved->step)
        verifier_add_manifest_fault(inspection, saved, "parent.step", "is %lld, which is not before its own",
                                    (long long)step);
    else if (!step && json_is_object(parent))
        fork_inspect(pool, inspection, parent);
    if (!before || before->step != step || !before->manifest) {
        inspection->has_pruned_parents |= step > 0;
        return;
    }
    const char *path = path_join(pool, before->folder, CHECKPOINT_MANIFEST);
    if (strcmp(before->digest.hex, text_at(parent, "manifest_sha256")) != 0)
        verifier_add_fault(inspection, (VerifyFault){path, "parent.manifest_sha256", step},
                           "%s has the SHA-256 %s, and its child %s says %s", path, before->digest.hex, saved->folder,
                           text_at(parent, "manifest_sha256"));
}

/* What a resume would have refused. A recipe that cannot be read has its fault already. */
static void history_inspect(Pool *pool, Verifier *inspection, const RunCheckpoint *saved, const RunCheckpoint *before)
{
    TrainJob job;
    Error error;
    if (recorded_job_from_checkpoint(pool, before, &job, &error) &&
        recorded_job_from_checkpoint(pool, saved, &job, &error) &&
        !resume_check(&job, &before->train, &(bool){false}, &error))
        verifier_add_fault(inspection, (VerifyFault){path_join(pool, saved->folder, CHECKPOINT_MANIFEST), "recipe"},
                           "%s", error.message);
}

static bool lineage_extends(const RunCheckpoint *saved, const RunCheckpoint *before)
{
    if (range_end(lineage_own_spans(saved)) >= LINEAGE_MAX_SPANS)
        return true;
    for (int64_t i = 0; i < range_end(lineage_own_spans(before)); i++)
        if (!json_equal(lineage_span(saved, i), lineage_span(before, i)))
            return false;
    return true;
}

static void inheritance_inspect(Verifier *inspection, const RunCheckpoint *saved, const RunCheckpoint *before)
{
    static const struct {
        const char *key;
        bool resume_may_change;
    } keys[] = {{"forked_from"}, {"started_from"}, {"recipe", true},
                {"data", true},  {"origin", true}, {"assets", true}};
    bool resumed = !lineage_has_no_resume(saved, before->step, saved->step);
    for (int i = 0; i < COUNT_OF(keys); i++)
        if (!(resumed && keys[i].resume_may_change) &&
            !json_equal(json_object_get(saved->manifest, keys[i].key), json_object_get(before->manifest, keys[i].key)))
            verifier_add_manifest_fault(inspection, saved, keys[i].key, "is not as in %s%s", before->folder,
                                        keys[i].resume_may_change ? ", though no resume lies between them" : "");
    if (!lineage_extends(saved, before))
        verifier_add_manifest_fault(inspection, saved, "lineage", "does not go on from that of %s", before->folder);
}

void verify_parent_link(Verifier *inspection, const RunCheckpoint *saved, const RunCheckpoint *before)
{
    Pool pool = {0};
    if (saved->manifest)
        parent_inspect(&pool, inspection, saved, before);
    if (saved->manifest && before && before->manifest) {
        history_inspect(&pool, inspection, saved, before);
        inheritance_inspect(inspection, saved, before);
    }
    pool_free(&pool);
}
