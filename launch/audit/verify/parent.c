/* Checks each checkpoint against the one before it: the chain of digests, and the rules of a resume. */
#include "launch/audit/verify/verifier.h"

#include <string.h>

#include "launch/audit/run_reader/config_diff.h"
#include "launch/audit/run_reader/recorded_job.h"
#include "models/training/checkpoint/lineage.h"
#include "models/training/checkpoint/resume_check.h"

/* A fork's parent belongs to another run, and whatever lies at its path now may be from a third, so it only gets a
 * note. */
static void fork_parent_note(Pool *pool, Verifier *verifier, const json_t *parent)
{
    const char *path = text_at(parent, "path");
    bool found = strcmp(manifest_file_digest(pool, path).hex, text_at(parent, "manifest_sha256")) == 0;
    verifier_add_note(verifier,
                      found ? "the run is a fork of %s, whose manifest is the one recorded; verify that too"
                            : "the run is a fork of %s, which is not there as recorded and was not checked",
                      path);
}

static void parent_digest_check(Pool *pool, Verifier *verifier, const RunCheckpoint *checkpoint,
                                const RunCheckpoint *before)
{
    const json_t *parent = json_object_get(checkpoint->manifest, "parent");
    int64_t step = run_checkpoint_parent_step(checkpoint);
    if (before && step < before->step)
        verifier_add_manifest_fault(verifier, checkpoint, "parent", "passes over %s, so the two are not of one run",
                                    before->folder);
    else if (step >= checkpoint->step)
        verifier_add_manifest_fault(verifier, checkpoint, "parent.step", "is %lld, which is not before its own",
                                    (long long)step);
    else if (!step && json_is_object(parent))
        fork_parent_note(pool, verifier, parent);
    if (!before || before->step != step || !before->manifest) {
        verifier->has_pruned_parents |= step > 0;
        return;
    }
    const char *path = path_join(pool, before->folder, CHECKPOINT_MANIFEST);
    if (strcmp(before->digest.hex, text_at(parent, "manifest_sha256")) != 0)
        verifier_add_fault(verifier, (VerifyFault){path, "parent.manifest_sha256", step},
                           "%s has the SHA-256 %s, and its child %s says %s", path, before->digest.hex,
                           checkpoint->folder, text_at(parent, "manifest_sha256"));
}

/* Reports a change that a resume would have refused. A recipe that cannot be read has been reported already. */
static void resume_rules_check(Pool *pool, Verifier *verifier, const RunCheckpoint *checkpoint,
                               const RunCheckpoint *before)
{
    TrainJob job;
    Error error;
    if (recorded_job_from_checkpoint(pool, before, &job, &error) &&
        recorded_job_from_checkpoint(pool, checkpoint, &job, &error) &&
        !resume_check(&job, &before->train, &(bool){false}, &error))
        verifier_add_fault(verifier, (VerifyFault){path_join(pool, checkpoint->folder, CHECKPOINT_MANIFEST), "recipe"},
                           "%s", error.message);
}

/* A lineage of the maximum length may have forgotten spans, and so cannot be checked. */
static bool lineage_extends(const RunCheckpoint *checkpoint, const RunCheckpoint *before)
{
    if (range_end(lineage_own_spans(checkpoint)) >= LINEAGE_MAX_SPANS)
        return true;
    for (int64_t i = 0; i < range_end(lineage_own_spans(before)); i++)
        if (!json_equal(lineage_span(checkpoint, i), lineage_span(before, i)))
            return false;
    return true;
}

static void inherited_keys_check(Verifier *verifier, const RunCheckpoint *checkpoint, const RunCheckpoint *before)
{
    static const struct {
        const char *key;
        bool resume_may_change;
    } keys[] = {{"forked_from"}, {"started_from"}, {"recipe", true},
                {"data", true},  {"origin", true}, {"assets", true}};
    bool resumed = !lineage_has_no_resume(checkpoint, before->step, checkpoint->step);
    for (int i = 0; i < COUNT_OF(keys); i++)
        if (!(resumed && keys[i].resume_may_change) && !json_equal(json_object_get(checkpoint->manifest, keys[i].key),
                                                                   json_object_get(before->manifest, keys[i].key)))
            verifier_add_manifest_fault(verifier, checkpoint, keys[i].key, "is not as in %s%s", before->folder,
                                        keys[i].resume_may_change ? ", though no resume lies between them" : "");
    if (strcmp(run_checkpoint_base_digest(checkpoint), run_checkpoint_base_digest(before)) != 0)
        verifier_add_manifest_fault(verifier, checkpoint, "base.sha256", "is not as in %s", before->folder);
    if (!lineage_extends(checkpoint, before))
        verifier_add_manifest_fault(verifier, checkpoint, "lineage", "does not go on from that of %s", before->folder);
}

void verify_parent_link(Verifier *verifier, const RunCheckpoint *checkpoint, const RunCheckpoint *before)
{
    Pool pool = {0};
    if (checkpoint->manifest)
        parent_digest_check(&pool, verifier, checkpoint, before);
    if (checkpoint->manifest && before && before->manifest) {
        resume_rules_check(&pool, verifier, checkpoint, before);
        inherited_keys_check(verifier, checkpoint, before);
        verify_reference(verifier, checkpoint, before);
    }
    pool_free(&pool);
}
