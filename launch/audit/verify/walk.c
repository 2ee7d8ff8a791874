/* The order of an inspection, and what each part of it proves. */
#include "launch/audit/verify/inspection.h"

#include "launch/audit/output.h"

/* Which checkpoints were there, and how far they held. */
typedef struct {
    StepList sound, pruned;
    bool has_broken_link;
} Walk;

/* A run that goes on may prune a checkpoint while it is being read. What was found in it then counts for nothing. */
static bool saved_inspect(Inspection *inspection, Walk *walk, const Saved *saved, const Saved *before)
{
    Inspection earlier = *inspection;
    checkpoint_inspect(inspection, saved);
    bool is_sound = inspection->fault_count == earlier.fault_count;
    if (!is_sound && inspection->dossier->is_run && path_is_absent(saved->folder)) {
        inspection->fault_count = earlier.fault_count;
        inspection->listed = earlier.listed;
        note_add(inspection, "%s was pruned while it was being checked", saved->folder);
        POOL_APPEND(inspection->pool, walk->pruned.items, walk->pruned.count, saved->step);
        return false;
    }
    inspection->checkpoints++;
    if (is_sound)
        POOL_APPEND(inspection->pool, walk->sound.items, walk->sound.count, saved->step);
    int64_t faults = inspection->fault_count;
    if (inspection->dossier->is_run)
        link_inspect(inspection, saved, before);
    walk->has_broken_link |= inspection->fault_count > faults;
    return true;
}

/* Only two manifests are in memory at a time. */
static Walk checkpoints_walk(Inspection *inspection)
{
    const Dossier *dossier = inspection->dossier;
    Walk walk = {0};
    Pool before_pool = {0};
    const Saved *before = NULL;
    for (int i = 0; i < dossier->count; i++) {
        Pool pool = {0};
        const Saved *saved = saved_load(&pool, &dossier->saved[i]);
        if (saved_inspect(inspection, &walk, saved, before)) {
            pool_free(&before_pool);
            before_pool = pool;
            before = saved;
        } else {
            pool_free(&pool);
        }
    }
    pool_free(&before_pool);
    json_decref(inspection->sound_assets);
    inspection->sound_assets = NULL;
    return walk;
}

static void leftovers_inspect(Inspection *inspection)
{
    const CheckpointList *list = &inspection->dossier->list;
    for (int i = 0; i < list->bare.count; i++) {
        const char *path = path_join(inspection->pool, list->bare.items[i], CHECKPOINT_MANIFEST);
        if (!path_is_absent(list->bare.items[i]))
            fault_add(inspection, (Fault){path}, "%s is missing", path);
    }
    for (int i = 0; i < list->partial.count; i++)
        note_add(inspection, "%s was never completed, and was not checked", list->partial.items[i]);
}

static void run_inspect(Inspection *inspection, const Walk *walk)
{
    Scope *scope = &inspection->scope;
    const Saved *newest = dossier_newest(inspection->dossier);
    if (walk->sound.count > 1 && walk->sound.count == inspection->checkpoints && !walk->has_broken_link)
        scope_prove(scope, "each checkpoint goes on from the one before, by the rules of a resume");
    leftovers_inspect(inspection);
    int64_t faults = inspection->fault_count;
    run_files_inspect(inspection);
    if (newest && inspection->fault_count == faults)
        scope_prove(scope, "%s with the newest checkpoint",
                    inspection->lock_was_compared ? "the resolved recipe and the lock agree"
                                                  : "the resolved recipe agrees");
    metrics_inspect(inspection);
    if (newest && !inspection->lock_was_compared)
        scope_leave(scope, "the lock, which speaks of no checkpoint");
    if (inspection->has_gaps)
        scope_leave(scope, "checkpoints that have been pruned, and so the chain of digests across them");
    if (newest && newest->snapshot.forked_from)
        scope_leave(scope, "the run that this one is a fork of");
    const char *run = inspection->dossier->path;
    if (container_lies_in(run) ||
        (path_exists(path_join(inspection->pool, run, CONFIG_FILE)) && tensor_folder_find(inspection->pool, run)))
        scope_leave(scope, "the export in %s, which programs open in the place of its checkpoints; `diff` it", run);
    scope_leave(scope, "the data, TensorBoard's events, and whatever has been set aside as *.old-N");
}

void inspection_run(Inspection *inspection)
{
    Scope *scope = &inspection->scope;
    Walk walk = checkpoints_walk(inspection);
    if (walk.sound.count)
        scope_prove(scope, "in %s, every file has its digest, and the tensors, config and tokenizer match the manifest",
                    checkpoints_text(inspection->pool, walk.sound));
    if (inspection->checkpoints)
        scope_leave(scope, "that training gave these weights: a forger can restore every digest, so only `replay` "
                           "shows that");
    else
        scope_leave(scope, "any weights, since no checkpoint was there");
    if (walk.pruned.count)
        scope_leave(scope, "%s, which the run pruned meanwhile", checkpoints_text(inspection->pool, walk.pruned));
    if (inspection->has_strays)
        scope_leave(scope, "files in a checkpoint that its manifest does not list");
    if (inspection->dossier->is_run)
        run_inspect(inspection, &walk);
    else
        scope_leave(scope, "the run that it comes from");
}
