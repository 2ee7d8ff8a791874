/* The order of an inspection, and what each part of it proves. */
#include "launch/audit/verify/verifier.h"

#include "launch/audit/common/output.h"

/* Which checkpoints were there, and how far they held. */
typedef struct {
    StepList sound, pruned;
    bool has_broken_link;
} Walk;

/* A run that goes on may prune a checkpoint while it is being read. What was found in it then counts for nothing. */
static bool saved_inspect(Verifier *inspection, Walk *walk, const RunCheckpoint *saved, const RunCheckpoint *before)
{
    Verifier earlier = *inspection;
    verify_checkpoint(inspection, saved);
    bool is_sound = inspection->fault_count == earlier.fault_count;
    if (!is_sound && inspection->run->is_run && path_is_absent(saved->folder)) {
        inspection->fault_count = earlier.fault_count;
        inspection->listed_faults = earlier.listed_faults;
        verifier_add_note(inspection, "%s was pruned while it was being checked", saved->folder);
        POOL_APPEND(inspection->pool, walk->pruned.items, walk->pruned.count, saved->step);
        return false;
    }
    inspection->checkpoints++;
    if (is_sound)
        POOL_APPEND(inspection->pool, walk->sound.items, walk->sound.count, saved->step);
    int64_t faults = inspection->fault_count;
    if (inspection->run->is_run)
        verify_parent_link(inspection, saved, before);
    walk->has_broken_link |= inspection->fault_count > faults;
    return true;
}

/* Only two manifests are in memory at a time. */
static Walk checkpoints_walk(Verifier *inspection)
{
    const RunReader *dossier = inspection->run;
    Walk walk = {0};
    Pool before_pool = {0};
    const RunCheckpoint *before = NULL;
    for (int i = 0; i < dossier->count; i++) {
        Pool pool = {0};
        const RunCheckpoint *saved = run_checkpoint_load(&pool, &dossier->checkpoints[i]);
        if (saved_inspect(inspection, &walk, saved, before)) {
            pool_free(&before_pool);
            before_pool = pool;
            before = saved;
        } else {
            pool_free(&pool);
        }
    }
    pool_free(&before_pool);
    json_decref(inspection->checked_assets);
    inspection->checked_assets = NULL;
    return walk;
}

static void leftovers_inspect(Verifier *inspection)
{
    const CheckpointList *list = &inspection->run->list;
    for (int i = 0; i < list->without_manifest.count; i++) {
        const char *path = path_join(inspection->pool, list->without_manifest.items[i], CHECKPOINT_MANIFEST);
        if (!path_is_absent(list->without_manifest.items[i]))
            verifier_add_fault(inspection, (VerifyFault){path}, "%s is missing", path);
    }
    for (int i = 0; i < list->partial.count; i++)
        verifier_add_note(inspection, "%s was never completed, and was not checked", list->partial.items[i]);
}

static void run_inspect(Verifier *inspection, const Walk *walk)
{
    Coverage *scope = &inspection->coverage;
    const RunCheckpoint *newest = run_reader_latest(inspection->run);
    if (walk->sound.count > 1 && walk->sound.count == inspection->checkpoints && !walk->has_broken_link)
        coverage_add_proved(scope, "each checkpoint goes on from the one before, by the rules of a resume");
    leftovers_inspect(inspection);
    int64_t faults = inspection->fault_count;
    verify_run_files(inspection);
    if (newest && inspection->fault_count == faults)
        coverage_add_proved(scope, "%s with the newest checkpoint",
                            inspection->lock_was_compared ? "the resolved recipe and the lock agree"
                                                          : "the resolved recipe agrees");
    verify_metrics(inspection);
    if (newest && !inspection->lock_was_compared)
        coverage_add_unchecked(scope, "the lock, which speaks of no checkpoint");
    if (inspection->has_pruned_parents)
        coverage_add_unchecked(scope, "checkpoints that have been pruned, and so the chain of digests across them");
    if (newest && newest->train.forked_from)
        coverage_add_unchecked(scope, "the run that this one is a fork of");
    const char *run = inspection->run->path;
    if (path_is_container(run) ||
        (path_exists(path_join(inspection->pool, run, CONFIG_FILE)) && hf_folder_find_weights(inspection->pool, run)))
        coverage_add_unchecked(scope,
                               "the export in %s, which programs open in the place of its checkpoints; `diff` it", run);
    coverage_add_unchecked(scope, "the data, TensorBoard's events, and whatever has been set aside as *.old-N");
}

void verify_all(Verifier *inspection)
{
    Coverage *scope = &inspection->coverage;
    Walk walk = checkpoints_walk(inspection);
    if (walk.sound.count)
        coverage_add_proved(
            scope, "in %s, every file has its digest, and the tensors, config and tokenizer match the manifest",
            checkpoints_text(inspection->pool, walk.sound));
    if (inspection->checkpoints)
        coverage_add_unchecked(scope,
                               "that training gave these weights: a forger can restore every digest, so only `replay` "
                               "shows that");
    else
        coverage_add_unchecked(scope, "any weights, since no checkpoint was there");
    if (walk.pruned.count)
        coverage_add_unchecked(scope, "%s, which the run pruned meanwhile",
                               checkpoints_text(inspection->pool, walk.pruned));
    if (inspection->has_unlisted_files)
        coverage_add_unchecked(scope, "files in a checkpoint that its manifest does not list");
    if (inspection->run->is_run)
        run_inspect(inspection, &walk);
    else
        coverage_add_unchecked(scope, "the run that it comes from");
}
