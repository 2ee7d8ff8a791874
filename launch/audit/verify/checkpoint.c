/* Checks one checkpoint by itself. */
#include "launch/audit/verify/verifier.h"

#include <string.h>

#include "core/text.h"
#include "launch/audit/run_reader/manifest_checks.h"
#include "launch/audit/run_reader/recorded_job.h"
#include "launch/audit/run_reader/tensor_reader.h"
#include "models/training/step/reference_model.h"

static void checkpoint_fault_add(Verifier *verifier, const RunCheckpoint *checkpoint, const char *message)
{
    verifier_add_manifest_fault(verifier, checkpoint, NULL, "%s", message);
}

/* Returns whether all the files have their sizes and digests, and appends their names to `names`. */
static bool files_check(Pool *pool, Verifier *verifier, const RunCheckpoint *checkpoint, const CheckpointFile *files,
                        int count, StringList *names)
{
    bool all_match = true;
    for (const CheckpointFile *file = files; file < files + count; file++) {
        const char *path = path_join(pool, checkpoint->folder, file->name);
        if (verifier->bytes > GIB)
            log_progress(verifier->log, false, "%s checked, now %s", number_format_size(verifier->bytes).text, path);
        const char *message = run_checkpoint_file_error(pool, checkpoint, file);
        if (message)
            verifier_add_fault(verifier, (VerifyFault){.file = path, .step = checkpoint->step}, "%s", message);
        all_match &= !message;
        verifier->files++;
        verifier->bytes += path_size(path);
        POOL_APPEND(pool, names->items, names->count, file->name);
    }
    return all_match;
}

static void unlisted_files_note(Pool *pool, Verifier *verifier, const RunCheckpoint *checkpoint, StringList listed)
{
    StringList found;
    Error error;
    if (!folder_list(pool, checkpoint->folder, &found, &error)) {
        checkpoint_fault_add(verifier, checkpoint, error.message);
        return;
    }
    string_list_sort(listed);
    for (int i = 0; i < found.count; i++) {
        if (string_list_bsearch(listed, found.items[i]) || strcmp(found.items[i], CHECKPOINT_MANIFEST) == 0)
            continue;
        verifier_add_note(verifier, "%s is not in the manifest, and was not checked",
                          path_join(pool, checkpoint->folder, found.items[i]));
        verifier->has_unlisted_files = true;
    }
}

/* A reference is no part of the fingerprint, and is read only to see that it is whole. */
static bool fingerprint_compute(Pool *pool, Backend *host, const RunCheckpoint *checkpoint, uint64_t *sum, Error *error)
{
    SliceList tensors;
    if (!run_checkpoint_list_tensors(pool, checkpoint, &tensors, error) ||
        !checkpoint_index(&(World){.size = 1}, &checkpoint->train.stored, error))
        return false;
    for (TensorChunks chunks = tensor_chunks_begin(pool, tensors, TENSOR_CHUNK_FLOATS); tensor_chunks_next(&chunks);) {
        if (!checkpoint_read(host, &checkpoint->train.stored, chunks.slices, error))
            return false;
        for (int i = 0; i < chunks.slices.count; i++)
            if (!text_starts_with(text_of(chunks.slices.items[i].name), REFERENCE_GROUP))
                kernel_fingerprint(host, &(FingerprintArgs){sum, slice_region(&chunks.slices.items[i], 0)});
    }
    return true;
}

static void fingerprint_check(Pool *pool, Verifier *verifier, const RunCheckpoint *checkpoint)
{
    Error error;
    uint64_t sum = 0;
    const char *claimed = text_at(checkpoint->manifest, "fingerprint");
    if (!fingerprint_compute(pool, verifier->host, checkpoint, &sum, &error))
        checkpoint_fault_add(verifier, checkpoint, error.message);
    else if (strcmp(fingerprint_text(sum).text, claimed) != 0)
        verifier_add_manifest_fault(verifier, checkpoint, "fingerprint", "is %s, and the stored tensors have %s",
                                    claimed, fingerprint_text(sum).text);
}

static void recipe_check(Pool *pool, Verifier *verifier, const RunCheckpoint *checkpoint)
{
    TrainJob job;
    Error error;
    if (!recorded_job_from_checkpoint(pool, checkpoint, &job, &error)) {
        checkpoint_fault_add(verifier, checkpoint, error.message);
        return;
    }
    Digest hash = job_curriculum_hash(pool, &job);
    if (strcmp(hash.hex, text_at(checkpoint->manifest, "curriculum_hash")) != 0)
        verifier_add_manifest_fault(verifier, checkpoint, "curriculum_hash",
                                    "is not that of its recipe, tokenizer and data, %s", hash.hex);
    ConfigDiff differences;
    Error reported_by_fingerprint_check;
    if (!run_checkpoint_diff_config(pool, checkpoint, &job, &differences, &reported_by_fingerprint_check))
        return;
    for (const ConfigDifference *item = differences.items; item < differences.items + differences.count; item++)
        verifier_add_manifest_fault(verifier, checkpoint, pool_format(pool, "config.%s", item->key),
                                    "is %s, and its recipe says %s", json_value_text(pool, item->a),
                                    json_value_text(pool, item->b));
}

/* A manifest repeats some keys of the last span in its lineage. */
static void last_span_check(Verifier *verifier, const RunCheckpoint *checkpoint)
{
    static const char *const keys[] = {"numerics", "operator_versions"};
    const json_t *last = lineage_span(checkpoint, range_end(lineage_own_spans(checkpoint)) - 1);
    for (int i = 0; i < COUNT_OF(keys); i++)
        if (!json_values_agree(json_object_get(checkpoint->manifest, keys[i]), json_object_get(last, keys[i])))
            verifier_add_manifest_fault(verifier, checkpoint, keys[i], "is not what its lineage says");
}

void verify_checkpoint(Verifier *verifier, const RunCheckpoint *checkpoint)
{
    if (checkpoint->error) {
        checkpoint_fault_add(verifier, checkpoint, checkpoint->error);
        return;
    }
    const Checkpoint *stored = &checkpoint->train.stored;
    Pool pool = {0};
    Error error;
    bool manifest_is_intact = checkpoint_verify_manifest(stored, &error);
    if (!manifest_is_intact)
        checkpoint_fault_add(verifier, checkpoint, error.message);
    StringList listed = {0};
    if (files_check(&pool, verifier, checkpoint, stored->files, stored->file_count, &listed))
        fingerprint_check(&pool, verifier, checkpoint);
    if (files_check(&pool, verifier, checkpoint, stored->assets, stored->asset_count, &listed) && manifest_is_intact &&
        !run_checkpoint_check_assets(checkpoint, &verifier->checked_assets, &error))
        checkpoint_fault_add(verifier, checkpoint, error.message);
    unlisted_files_note(&pool, verifier, checkpoint, listed);
    if (checkpoint->trained) {
        recipe_check(&pool, verifier, checkpoint);
        last_span_check(verifier, checkpoint);
    }
    pool_free(&pool);
}
