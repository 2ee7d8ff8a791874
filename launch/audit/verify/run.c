/* Runs the checks in order, and says what each of them proves. */
#include "launch/audit/verify/verifier.h"

#include "launch/audit/common/output.h"

typedef struct {
    StepNumbers passed, pruned;
    bool has_broken_link;
} CheckpointResults;

/* Returns false if the run, which may still be training, pruned the checkpoint meanwhile. Its faults are then
 * withdrawn. */
static bool checkpoint_check(Verifier *verifier, CheckpointResults *results, const RunCheckpoint *checkpoint,
                             const RunCheckpoint *before)
{
    Verifier earlier = *verifier;
    verify_checkpoint(verifier, checkpoint);
    bool has_passed = verifier->fault_count == earlier.fault_count;
    if (!has_passed && verifier->run->is_run && path_is_absent(checkpoint->folder)) {
        verifier->fault_count = earlier.fault_count;
        verifier->listed_faults = earlier.listed_faults;
        verifier_add_note(verifier, "%s was pruned while it was being checked", checkpoint->folder);
        POOL_APPEND(verifier->pool, results->pruned.items, results->pruned.count, checkpoint->step);
        return false;
    }
    verifier->checkpoints++;
    if (has_passed)
        POOL_APPEND(verifier->pool, results->passed.items, results->passed.count, checkpoint->step);
    int64_t faults = verifier->fault_count;
    if (verifier->run->is_run)
        verify_parent_link(verifier, checkpoint, before);
    results->has_broken_link |= verifier->fault_count > faults;
    return true;
}

/* Only two full manifests are loaded at a time. */
static CheckpointResults checkpoints_check(Verifier *verifier)
{
    const RunReader *run = verifier->run;
    CheckpointResults results = {0};
    Pool before_pool = {0};
    const RunCheckpoint *before = NULL;
    for (int i = 0; i < run->count; i++) {
        Pool pool = {0};
        const RunCheckpoint *checkpoint = run_checkpoint_load(&pool, &run->checkpoints[i]);
        if (checkpoint_check(verifier, &results, checkpoint, before)) {
            pool_free(&before_pool);
            before_pool = pool;
            before = checkpoint;
        } else {
            pool_free(&pool);
        }
    }
    pool_free(&before_pool);
    json_decref(verifier->checked_assets);
    verifier->checked_assets = NULL;
    return results;
}

static void leftovers_check(Verifier *verifier)
{
    const CheckpointList *list = &verifier->run->list;
    for (int i = 0; i < list->without_manifest.count; i++) {
        const char *path = path_join(verifier->pool, list->without_manifest.items[i], CHECKPOINT_MANIFEST);
        if (!path_is_absent(list->without_manifest.items[i]))
            verifier_add_fault(verifier, (VerifyFault){path}, "%s is missing", path);
    }
    for (int i = 0; i < list->partial.count; i++)
        verifier_add_note(verifier, "%s was never completed, and was not checked", list->partial.items[i]);
}

static void run_check(Verifier *verifier, const CheckpointResults *results)
{
    Coverage *coverage = &verifier->coverage;
    const RunCheckpoint *latest = run_reader_latest(verifier->run);
    if (results->passed.count > 1 && results->passed.count == verifier->checkpoints && !results->has_broken_link)
        coverage_add_proved(coverage, "each checkpoint goes on from the one before, by the rules of a resume");
    leftovers_check(verifier);
    int64_t faults = verifier->fault_count;
    verify_run_files(verifier);
    if (latest && verifier->fault_count == faults)
        coverage_add_proved(coverage, "%s with the newest checkpoint",
                            verifier->lock_was_compared ? "the resolved recipe and the lock agree"
                                                        : "the resolved recipe agrees");
    verify_metrics(verifier);
    verify_samples(verifier);
    if (latest && !verifier->lock_was_compared)
        coverage_add_unchecked(coverage, "the lock, which speaks of no checkpoint");
    if (verifier->has_pruned_parents)
        coverage_add_unchecked(coverage, "checkpoints that have been pruned, and so the chain of digests across them");
    if (latest && latest->train.forked_from)
        coverage_add_unchecked(coverage, "the run that this one is a fork of");
    const char *run_path = verifier->run->path;
    if (path_is_container(run_path) || (path_exists(path_join(verifier->pool, run_path, CONFIG_FILE)) &&
                                        hf_folder_find_weights(verifier->pool, run_path)))
        coverage_add_unchecked(
            coverage, "the export in %s, which programs open in the place of its checkpoints; `diff` it", run_path);
    coverage_add_unchecked(coverage, "the data, TensorBoard's events, and whatever has been set aside as *.old-N");
}

void verify_all(Verifier *verifier)
{
    Coverage *coverage = &verifier->coverage;
    CheckpointResults results = checkpoints_check(verifier);
    if (results.passed.count)
        coverage_add_proved(
            coverage, "in %s, every file has its digest, and the tensors, config and tokenizer match the manifest",
            checkpoints_text(verifier->pool, results.passed));
    if (verifier->checkpoints)
        coverage_add_unchecked(coverage,
                               "that training gave these weights: a forger can restore every digest, so only `replay` "
                               "shows that");
    else
        coverage_add_unchecked(coverage, "any weights, since no checkpoint was there");
    const RunCheckpoint *latest = run_reader_latest(verifier->run);
    if (latest && run_checkpoint_base_digest(latest)[0])
        coverage_add_unchecked(coverage,
                               "the adapter's base, which lies elsewhere; every program that loads it checks it");
    if (results.pruned.count)
        coverage_add_unchecked(coverage, "%s, which the run pruned meanwhile",
                               checkpoints_text(verifier->pool, results.pruned));
    if (verifier->has_unlisted_files)
        coverage_add_unchecked(coverage, "files in a checkpoint that its manifest does not list");
    if (verifier->run->is_run)
        run_check(verifier, &results);
    else
        coverage_add_unchecked(coverage, "the run that it comes from");
}
