#include "launch/audit/verify/inspection.h"

#include <string.h>

#include "launch/audit/dossier/differences.h"
#include "launch/audit/dossier/jobs.h"
#include "launch/audit/dossier/tensors.h"
#include "models/families/families.h"

static void error_fault(Inspection *inspection, const Saved *saved, const char *message)
{
    const char *path = path_join(inspection->pool, saved->folder, CHECKPOINT_MANIFEST);
    fault_add(inspection, (Fault){path, .step = saved->step}, "%s", message);
}

static bool files_inspect(Inspection *inspection, const Saved *saved, const CheckpointFile *files, int count,
                          Names *names)
{
    bool sound = true;
    for (const CheckpointFile *file = files; file < files + count; file++) {
        const char *path = path_join(inspection->pool, saved->folder, file->name);
        if (inspection->bytes > GIB)
            log_progress(inspection->log, false, "%s checked, now %s", number_as_size(inspection->bytes).text, path);
        const char *fault = file_fault(inspection->pool, saved, file);
        if (fault)
            fault_add(inspection, (Fault){path, .step = saved->step}, "%s", fault);
        sound &= !fault;
        inspection->files++;
        inspection->bytes += path_size(path);
        POOL_APPEND(inspection->pool, names->items, names->count, file->name);
    }
    return sound;
}

static void strays_inspect(Inspection *inspection, const Saved *saved, Names listed)
{
    Names found;
    Error error;
    if (!folder_list(inspection->pool, saved->folder, &found, &error)) {
        error_fault(inspection, saved, error.message);
        return;
    }
    names_sort(listed);
    for (int i = 0; i < found.count; i++)
        if (!names_search(listed, found.items[i]) && strcmp(found.items[i], CHECKPOINT_MANIFEST) != 0)
            note_add(inspection, "%s is not in the manifest, and was not checked",
                     path_join(inspection->pool, saved->folder, found.items[i]));
}

static bool fingerprint_find(Pool *pool, Backend *host, const Saved *saved, uint64_t *sum, Error *error)
{
    SliceList tensors;
    if (!tensors_list(pool, saved, &tensors, error))
        return false;
    for (Portions portions = portions_begin(pool, tensors); portions_remain(&portions);) {
        if (!portions_read(&portions, host, saved, error))
            return false;
        for (int i = 0; i < portions.slices.count; i++)
            kernel_fingerprint(host, &(FingerprintArgs){sum, slice_patch(&portions.slices.items[i], 0)});
    }
    return true;
}

static void tensors_inspect(Inspection *inspection, const Saved *saved)
{
    Pool pool = {0};
    Error error;
    uint64_t sum = 0;
    const char *claimed = text_at(saved->manifest, "fingerprint");
    if (!fingerprint_find(&pool, inspection->host, saved, &sum, &error))
        error_fault(inspection, saved, error.message);
    else if (strcmp(fingerprint_text(sum).text, claimed) != 0)
        manifest_fault(inspection, saved, "fingerprint", "is %s, and the stored tensors have %s", claimed,
                       fingerprint_text(sum).text);
    pool_free(&pool);
}

static void config_inspect(Inspection *inspection, const Saved *saved, const Job *job)
{
    Pool *pool = inspection->pool;
    Model model;
    Error reported_with_the_tensors;
    if (!model_from_config(pool, saved->snapshot.config, &model, &reported_with_the_tensors))
        return;
    const Model *planned = job->stage_models[curriculum_locate(&job->recipe.curriculum, saved->step).stage];
    Differences differences = differences_find(pool, model.settings, planned->settings);
    for (const Difference *item = differences.items; item < differences.items + differences.count; item++)
        manifest_fault(inspection, saved, pool_format(pool, "config.%s", item->key), "is %s, and its recipe says %s",
                       value_text(pool, item->a), value_text(pool, item->b));
}

static void recipe_inspect(Inspection *inspection, const Saved *saved)
{
    Job job;
    Error error;
    if (!saved_job(inspection->pool, saved, &job, &error)) {
        error_fault(inspection, saved, error.message);
        return;
    }
    Digest hash = job_curriculum_hash(inspection->pool, &job);
    if (strcmp(hash.hex, text_at(saved->manifest, "curriculum_hash")) != 0)
        manifest_fault(inspection, saved, "curriculum_hash", "is not that of its recipe, tokenizer and data, %s",
                       hash.hex);
    config_inspect(inspection, saved, &job);
}

void checkpoint_inspect(Inspection *inspection, const Saved *saved)
{
    if (saved->fault) {
        error_fault(inspection, saved, saved->fault);
        return;
    }
    const Checkpoint *checkpoint = &saved->snapshot.checkpoint;
    Error error;
    if (!checkpoint_verify_manifest(checkpoint, &error))
        error_fault(inspection, saved, error.message);
    Names listed = {0};
    if (files_inspect(inspection, saved, checkpoint->files, checkpoint->file_count, &listed))
        tensors_inspect(inspection, saved);
    files_inspect(inspection, saved, checkpoint->assets, checkpoint->asset_count, &listed);
    strays_inspect(inspection, saved, listed);
    if (saved->trained)
        recipe_inspect(inspection, saved);
}
