#include "launch/audit/verify/verifier.h"

#include <string.h>

#include "launch/audit/run_reader/manifest_checks.h"
#include "launch/audit/run_reader/recorded_job.h"
#include "launch/audit/run_reader/tensor_reader.h"

static void error_fault(Verifier *inspection, const RunCheckpoint *saved, const char *message)
{
    verifier_add_manifest_fault(inspection, saved, NULL, "%s", message);
}

static bool files_inspect(Pool *pool, Verifier *inspection, const RunCheckpoint *saved, const CheckpointFile *files,
                          int count, StringList *names)
{
    bool sound = true;
    for (const CheckpointFile *file = files; file < files + count; file++) {
        const char *path = path_join(pool, saved->folder, file->name);
        if (inspection->bytes > GIB)
            log_progress(inspection->log, false, "%s checked, now %s", number_format_size(inspection->bytes).text,
                         path);
        const char *fault = run_checkpoint_file_error(pool, saved, file);
        if (fault)
            verifier_add_fault(inspection, (VerifyFault){.file = path, .step = saved->step}, "%s", fault);
        sound &= !fault;
        inspection->files++;
        inspection->bytes += path_size(path);
        POOL_APPEND(pool, names->items, names->count, file->name);
    }
    return sound;
}

static void strays_inspect(Pool *pool, Verifier *inspection, const RunCheckpoint *saved, StringList listed)
{
    StringList found;
    Error error;
    if (!folder_list(pool, saved->folder, &found, &error)) {
        error_fault(inspection, saved, error.message);
        return;
    }
    string_list_sort(listed);
    for (int i = 0; i < found.count; i++) {
        if (string_list_bsearch(listed, found.items[i]) || strcmp(found.items[i], CHECKPOINT_MANIFEST) == 0)
            continue;
        verifier_add_note(inspection, "%s is not in the manifest, and was not checked",
                          path_join(pool, saved->folder, found.items[i]));
        inspection->has_unlisted_files = true;
    }
}

static bool fingerprint_find(Pool *pool, Backend *host, const RunCheckpoint *saved, uint64_t *sum, Error *error)
{
    SliceList tensors;
    if (!run_checkpoint_list_tensors(pool, saved, &tensors, error))
        return false;
    for (TensorChunks portions = tensor_chunks_begin(pool, tensors, TENSOR_CHUNK_FLOATS);
         tensor_chunks_next(&portions);) {
        if (!checkpoint_read(host, &saved->train.stored, portions.slices, error))
            return false;
        for (int i = 0; i < portions.slices.count; i++)
            kernel_fingerprint(host, &(FingerprintArgs){sum, slice_patch(&portions.slices.items[i], 0)});
    }
    return true;
}

static void tensors_inspect(Pool *pool, Verifier *inspection, const RunCheckpoint *saved)
{
    Error error;
    uint64_t sum = 0;
    const char *claimed = text_at(saved->manifest, "fingerprint");
    if (!fingerprint_find(pool, inspection->host, saved, &sum, &error))
        error_fault(inspection, saved, error.message);
    else if (strcmp(fingerprint_text(sum).text, claimed) != 0)
        verifier_add_manifest_fault(inspection, saved, "fingerprint", "is %s, and the stored tensors have %s", claimed,
                                    fingerprint_text(sum).text);
}

static void recipe_inspect(Pool *pool, Verifier *inspection, const RunCheckpoint *saved)
{
    TrainJob job;
    Error error;
    if (!recorded_job_from_checkpoint(pool, saved, &job, &error)) {
        error_fault(inspection, saved, error.message);
        return;
    }
    Digest hash = job_curriculum_hash(pool, &job);
    if (strcmp(hash.hex, text_at(saved->manifest, "curriculum_hash")) != 0)
        verifier_add_manifest_fault(inspection, saved, "curriculum_hash",
                                    "is not that of its recipe, tokenizer and data, %s", hash.hex);
    ConfigDiff differences;
    Error reported_with_the_tensors;
    if (!run_checkpoint_diff_config(pool, saved, &job, &differences, &reported_with_the_tensors))
        return;
    for (const ConfigDifference *item = differences.items; item < differences.items + differences.count; item++)
        verifier_add_manifest_fault(inspection, saved, pool_format(pool, "config.%s", item->key),
                                    "is %s, and its recipe says %s", json_value_text(pool, item->a),
                                    json_value_text(pool, item->b));
}

/* A manifest repeats what its last stretch says. */
static void stretch_inspect(Verifier *inspection, const RunCheckpoint *saved)
{
    static const char *const keys[] = {"numerics", "operator_versions"};
    const json_t *last = lineage_span(saved, range_end(lineage_own_spans(saved)) - 1);
    for (int i = 0; i < COUNT_OF(keys); i++)
        if (!json_values_agree(json_object_get(saved->manifest, keys[i]), json_object_get(last, keys[i])))
            verifier_add_manifest_fault(inspection, saved, keys[i], "is not what its lineage says");
}

void verify_checkpoint(Verifier *inspection, const RunCheckpoint *saved)
{
    if (saved->error) {
        error_fault(inspection, saved, saved->error);
        return;
    }
    const Checkpoint *checkpoint = &saved->train.stored;
    Pool pool = {0};
    Error error;
    bool is_sealed = checkpoint_verify_manifest(checkpoint, &error);
    if (!is_sealed)
        error_fault(inspection, saved, error.message);
    StringList listed = {0};
    if (files_inspect(&pool, inspection, saved, checkpoint->files, checkpoint->file_count, &listed))
        tensors_inspect(&pool, inspection, saved);
    if (files_inspect(&pool, inspection, saved, checkpoint->assets, checkpoint->asset_count, &listed) && is_sealed &&
        !run_checkpoint_check_assets(saved, &inspection->checked_assets, &error))
        error_fault(inspection, saved, error.message);
    strays_inspect(&pool, inspection, saved, listed);
    if (saved->trained) {
        recipe_inspect(&pool, inspection, saved);
        stretch_inspect(inspection, saved);
    }
    pool_free(&pool);
}
