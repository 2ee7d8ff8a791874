/* Checks that a checkpoint's reference model is the model that its curriculum stage began with. */
#include "launch/audit/verify/verifier.h"

#include <string.h>

#include "core/math/portable_math.h"
#include "launch/audit/run_reader/tensor_reader.h"
#include "models/training/step/reference_model.h"

/* Fast numerics keep the reference in bf16, and it stays rounded if the run goes on in others. */
static bool may_be_rounded(const RunCheckpoint *checkpoint)
{
    for (int64_t i = 0; i < range_end(lineage_own_spans(checkpoint)); i++)
        if (strcmp(text_at(lineage_span(checkpoint, i), "numerics"), numerics_names[NUMERICS_FAST]) == 0)
            return true;
    return false;
}

static bool slice_is_copy(const Slice *copy, const Slice *original, bool may_round)
{
    const float *copied = copy->values.data;
    const float *values = original->values.data;
    for (int64_t i = 0; i < tensor_numel(copy->values); i++)
        if (copied[i] != values[i] && !(may_round && copied[i] == bf16_to_float(bf16_from_float(values[i]))))
            return false;
    return true;
}

/* Compares the reference with the same tensors in a group of `before`. What cannot be read has been reported. */
static void group_compare(Pool *pool, Verifier *verifier, const RunCheckpoint *checkpoint, const RunCheckpoint *before,
                          const char *group)
{
    SliceList tensors;
    Error reported;
    if (!run_checkpoint_list_tensors(pool, checkpoint, &tensors, &reported))
        return;
    bool may_round = may_be_rounded(checkpoint);
    SliceList copied = slices_regroup(pool, tensors, REFERENCE_GROUP, REFERENCE_GROUP);
    TensorChunks copies = tensor_chunks_begin(pool, copied, TENSOR_CHUNK_FLOATS);
    TensorChunks originals =
        tensor_chunks_begin(pool, slices_regroup(pool, tensors, REFERENCE_GROUP, group), TENSOR_CHUNK_FLOATS);
    while (tensor_chunks_next(&copies) && tensor_chunks_next(&originals)) {
        if (!checkpoint_read(verifier->host, &checkpoint->train.stored, copies.slices, &reported) ||
            !checkpoint_read(verifier->host, &before->train.stored, originals.slices, &reported))
            return;
        for (int i = 0; i < copies.slices.count; i++) {
            const Slice *copy = &copies.slices.items[i];
            const Slice *original = &originals.slices.items[i];
            if (slice_is_copy(copy, original, may_round))
                continue;
            verifier_add_fault(verifier, (VerifyFault){.file = checkpoint->folder, .step = checkpoint->step},
                               "%s of %s is not %s of %s", copy->name, checkpoint->folder, original->name,
                               before->folder);
            return;
        }
    }
}

void verify_reference(Verifier *verifier, const RunCheckpoint *checkpoint, const RunCheckpoint *before)
{
    int64_t stage_start = checkpoint->step - checkpoint->train.steps_in_stage;
    if (!objective_needs_reference(&checkpoint->train.objective) || before->step < stage_start)
        return;
    Pool pool = {0};
    group_compare(&pool, verifier, checkpoint, before, before->step == stage_start ? WEIGHTS_GROUP : REFERENCE_GROUP);
    pool_free(&pool);
}
