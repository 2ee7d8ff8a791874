/* Lists a checkpoint's tensors, splits them into chunks, and checks its files. */
#include "launch/audit/run_reader/tensor_reader.h"

#include <string.h>

#include "core/text.h"
#include "models/training/config/freeze.h"
#include "models/training/step/reference_model.h"
#include "models/weights/sources/adapter.h"

SliceList model_full_slices(Pool *pool, const Model *model, bool with_moments)
{
    const char *const groups[] = {WEIGHTS_GROUP, moment_groups[0], moment_groups[1]};
    SliceList tensors = {0};
    for (int group = 0; group < (with_moments ? COUNT_OF(groups) : 1); group++)
        for (const ParameterSpec *spec = model->parameters; spec < model->parameters + model->parameter_count; spec++)
            if (group ? !spec->frozen : !spec->in_base)
                parameter_slices(pool, spec, unpartitioned_leaves, groups[group],
                                 parameter_local_shape(spec, unpartitioned_leaves, DTYPE_F32), 0, &tensors);
    return tensors;
}

SliceList slices_regroup(Pool *pool, SliceList slices, const char *from, const char *to)
{
    SliceList regrouped = {0};
    for (int i = 0; i < slices.count; i++) {
        Slice slice = slices.items[i];
        if (!text_starts_with(text_of(slice.name), from))
            continue;
        slice.name = pool_format(pool, "%s%s", to, slice.name + strlen(from));
        POOL_APPEND(pool, regrouped.items, regrouped.count, slice);
    }
    return regrouped;
}

bool run_checkpoint_list_tensors(Pool *pool, const RunCheckpoint *checkpoint, SliceList *tensors, Error *error)
{
    const Node *manifest = checkpoint->train.stored.manifest;
    Model model;
    ModelSource source = {.config = node_get(manifest, "config")};
    if (!manifest_read_lora(pool, manifest, &source.lora, error) || !source_build_model(pool, &source, &model, error) ||
        !model_freeze(&model, node_get(node_get(node_get(manifest, "recipe"), "model"), "freeze"), error))
        return false;
    *tensors = model_full_slices(pool, &model, checkpoint->trained);
    if (objective_needs_reference(&checkpoint->train.objective)) {
        /* It has the trainable parameters, as each moment does. */
        SliceList reference = slices_regroup(pool, *tensors, moment_groups[0], REFERENCE_GROUP);
        for (int i = 0; i < reference.count; i++)
            POOL_APPEND(pool, tensors->items, tensors->count, reference.items[i]);
    }
    return true;
}

TensorChunks tensor_chunks_begin(Pool *pool, SliceList tensors, int64_t floats)
{
    int64_t capacity = 0;
    int64_t widest = 0;
    for (int i = 0; i < tensors.count; i++) {
        capacity = min_i64(floats, capacity + tensor_numel(tensors.items[i].values));
        widest = max_i64(widest, tensors.items[i].values.columns);
    }
    capacity = max_i64(capacity, widest);
    return (TensorChunks){.tensors = tensors,
                          .values = POOL_NEW(pool, float, capacity),
                          .capacity = capacity,
                          .slices = {POOL_NEW(pool, Slice, tensors.count)}};
}

bool tensor_chunks_next(TensorChunks *chunks)
{
    chunks->first = chunks->next;
    chunks->slices.count = 0;
    chunks->used = 0;
    while (chunks->next < chunks->tensors.count) {
        Slice slice = chunks->tensors.items[chunks->next];
        Tensor full = slice.values;
        int64_t rows_that_fit = full.columns ? (chunks->capacity - chunks->used) / full.columns : full.rows;
        Range rows = range_chunk(full.rows, chunks->next_row, rows_that_fit);
        if (!rows.count && full.rows)
            break;
        slice.first_row += rows.first;
        slice.values = tensor_shape(DTYPE_F32, rows.count, full.columns);
        slice.values.data = chunks->values + chunks->used;
        chunks->used += tensor_numel(slice.values);
        chunks->slices.items[chunks->slices.count++] = slice;
        chunks->next_row = range_end(rows);
        if (chunks->next_row == full.rows) {
            chunks->next++;
            chunks->next_row = 0;
        }
    }
    return chunks->slices.count > 0;
}

const char *run_checkpoint_file_error(Pool *pool, const RunCheckpoint *checkpoint, const CheckpointFile *file)
{
    const char *path = path_join(pool, checkpoint->folder, file->name);
    Error error;
    Digest digest;
    if (!file_check_regular(path, &error))
        return pool_format(pool, "%s", error.message);
    if (path_size(path) != file->bytes)
        return pool_format(pool, "%s has %s bytes, and the manifest says %s", path,
                           number_format_count(path_size(path)).text, number_format_count(file->bytes).text);
    if (!sha256_of_file(path, &digest, &error))
        return pool_format(pool, "%s", error.message);
    if (strcmp(digest.hex, file->sha256) != 0)
        return pool_format(pool, "%s has the SHA-256 %s, and the manifest says %s", path, digest.hex, file->sha256);
    return NULL;
}

const char *run_checkpoint_shards_error(Pool *pool, const RunCheckpoint *checkpoint)
{
    const Checkpoint *stored = &checkpoint->train.stored;
    const char *message = NULL;
    for (int i = 0; !message && i < stored->file_count; i++)
        message = run_checkpoint_file_error(pool, checkpoint, &stored->files[i]);
    return message;
}

static void host_close(void *host)
{
    backend_close(host);
}

bool host_backend_open(Pool *pool, int threads, Backend **host, Error *error)
{
    if (!backend_open(KERNELS_AUTO, threads, host, error))
        return false;
    pool_defer(pool, host_close, *host);
    return true;
}
