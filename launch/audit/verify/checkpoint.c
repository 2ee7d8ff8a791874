#include "launch/audit/verify/inspection.h"

#include <string.h>

#include "launch/audit/dossier/jobs.h"
#include "launch/audit/dossier/records.h"
#include "launch/audit/dossier/tensors.h"

static void error_fault(Inspection *inspection, const Saved *saved, const char *message)
{
    manifest_fault(inspection, saved, NULL, "%s", message);
}

static bool files_inspect(Pool *pool, Inspection *inspection, const Saved *saved, const CheckpointFile *files,
                          int count, Names *names)
{
    bool sound = true;
    for (const CheckpointFile *file = files; file < files + count; file++) {
        const char *path = path_join(pool, saved->folder, file->name);
        if (inspection->bytes > GIB)
            log_progress(inspection->log, false, "%s checked, now %s", number_as_size(inspection->bytes).text, path);
        const char *fault = file_fault(pool, saved, file);
        if (fault)
            fault_add(inspection, (Fault){path, .step = saved->step}, "%s", fault);
        sound &= !fault;
        inspection->files++;
        inspection->bytes += path_size(path);
        POOL_APPEND(pool, names->items, names->count, file->name);
    }
    return sound;
}

static void strays_inspect(Pool *pool, Inspection *inspection, const Saved *saved, Names listed)
{
    Names found;
    Error error;
    if (!folder_list(pool, saved->folder, &found, &error)) {
        error_fault(inspection, saved, error.message);
        return;
    }
    names_sort(listed);
    for (int i = 0; i < found.count; i++) {
        if (names_search(listed, found.items[i]) || strcmp(found.items[i], CHECKPOINT_MANIFEST) == 0)
            continue;
        note_add(inspection, "%s is not in the manifest, and was not checked",
                 path_join(pool, saved->folder, found.items[i]));
        inspection->has_strays = true;
    }
}

static bool fingerprint_find(Pool *pool, Backend *host, const Saved *saved, uint64_t *sum, Error *error)
{
    SliceList tensors;
    if (!tensors_list(pool, saved, &tensors, error))
        return false;
    for (Portions portions = portions_begin(pool, tensors, PORTION_FLOATS); portions_next(&portions);) {
        if (!checkpoint_read(host, &saved->snapshot.checkpoint, portions.slices, error))
            return false;
        for (int i = 0; i < portions.slices.count; i++)
            kernel_fingerprint(host, &(FingerprintArgs){sum, slice_patch(&portions.slices.items[i], 0)});
    }
    return true;
}

static void tensors_inspect(Pool *pool, Inspection *inspection, const Saved *saved)
{
    Error error;
    uint64_t sum = 0;
    const char *claimed = text_at(saved->manifest, "fingerprint");
    if (!fingerprint_find(pool, inspection->host, saved, &sum, &error))
        error_fault(inspection, saved, error.message);
    else if (strcmp(fingerprint_text(sum).text, claimed) != 0)
        manifest_fault(inspection, saved, "fingerprint", "is %s, and the stored tensors have %s", claimed,
                       fingerprint_text(sum).text);
}

static void recipe_inspect(Pool *pool, Inspection *inspection, const Saved *saved)
{
    Job job;
    Error error;
    if (!saved_job(pool, saved, &job, &error)) {
        error_fault(inspection, saved, error.message);
        return;
    }
    Digest hash = job_curriculum_hash(pool, &job);
    if (strcmp(hash.hex, text_at(saved->manifest, "curriculum_hash")) != 0)
        manifest_fault(inspection, saved, "curriculum_hash", "is not that of its recipe, tokenizer and data, %s",
                       hash.hex);
    Differences differences;
    Error reported_with_the_tensors;
    if (!saved_compare_config(pool, saved, &job, &differences, &reported_with_the_tensors))
        return;
    for (const Difference *item = differences.items; item < differences.items + differences.count; item++)
        manifest_fault(inspection, saved, pool_format(pool, "config.%s", item->key), "is %s, and its recipe says %s",
                       value_text(pool, item->a), value_text(pool, item->b));
}

/* A manifest repeats what its last stretch says. */
static void stretch_inspect(Inspection *inspection, const Saved *saved)
{
    static const char *const keys[] = {"numerics", "operator_versions"};
    const json_t *last = saved_stretch(saved, range_end(saved_stretches(saved)) - 1);
    for (int i = 0; i < COUNT_OF(keys); i++)
        if (!values_agree(json_object_get(saved->manifest, keys[i]), json_object_get(last, keys[i])))
            manifest_fault(inspection, saved, keys[i], "is not what its lineage says");
}

void checkpoint_inspect(Inspection *inspection, const Saved *saved)
{
    if (saved->fault) {
        error_fault(inspection, saved, saved->fault);
        return;
    }
    const Checkpoint *checkpoint = &saved->snapshot.checkpoint;
    Pool pool = {0};
    Error error;
    bool is_sealed = checkpoint_verify_manifest(checkpoint, &error);
    if (!is_sealed)
        error_fault(inspection, saved, error.message);
    Names listed = {0};
    if (files_inspect(&pool, inspection, saved, checkpoint->files, checkpoint->file_count, &listed))
        tensors_inspect(&pool, inspection, saved);
    if (files_inspect(&pool, inspection, saved, checkpoint->assets, checkpoint->asset_count, &listed) && is_sealed &&
        !saved_check_assets(saved, &inspection->sound_assets, &error))
        error_fault(inspection, saved, error.message);
    strays_inspect(&pool, inspection, saved, listed);
    if (saved->trained) {
        recipe_inspect(&pool, inspection, saved);
        stretch_inspect(inspection, saved);
    }
    pool_free(&pool);
}
