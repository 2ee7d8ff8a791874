#include "models/nn/inputs.h"

#include "parallel/context.h"

Tensor inputs_upload_indices(Backend *backend, Arena *arena, const void *host, int64_t rows, int64_t columns)
{
    Tensor indices = arena_tensor(arena, tensor_shape(DTYPE_I32, rows, columns));
    backend_upload(backend, indices, host);
    return indices;
}

int64_t inputs_most_segments(BatchShape shape)
{
    return (shape.has_documents ? shape.length : 1) + (shape.feature_length > 0);
}

/* This rank's share of some sequences of a host array that has `shape` for each. */
static Tensor sequences_upload(Upload upload, const void *host, Tensor shape, Range sequences)
{
    Range own = context_positions(upload.context, upload.context.index, shape.rows);
    Tensor tensor = arena_tensor(upload.arena, tensor_shape(shape.dtype, sequences.count * own.count, shape.columns));
    tensor.length = own.count;
    int64_t together = own.count == shape.rows ? sequences.count : 1;
    for (int64_t i = 0; !upload.backend->tracing && own.count && i < sequences.count; i += together) {
        int64_t row = (sequences.first + i) * shape.rows + own.first;
        backend_upload(upload.backend, tensor_rows(tensor, (Range){i * own.count, together * own.count}),
                       (const char *)host + row * shape.columns * dtype_size(shape.dtype));
    }
    return tensor;
}

KeyLayout inputs_upload_segments(Backend *backend, Arena *arena, const Segment *segments, int64_t count,
                                 int64_t most_keys)
{
    Tensor uploaded = inputs_upload_indices(backend, arena, segments, count, sizeof(Segment) / sizeof(int32_t));
    return (KeyLayout){.segments = uploaded, .most_keys = most_keys};
}

static int64_t documents_find(const int32_t *positions, int64_t rows, Segment *segments)
{
    int64_t count = 0;
    for (int32_t row = 0; row < rows; row++) {
        count += positions[row] == 0;
        int32_t first = row - positions[row];
        segments[count - 1] = (Segment){first, positions[row] + 1, first, positions[row] + 1};
    }
    return count;
}

static void features_upload(Upload upload, const Batch *batch, Inputs *inputs)
{
    Range sequences = inputs->sequences;
    int32_t length = (int32_t)batch->shape.length;
    int32_t keys = (int32_t)batch->shape.feature_length;
    for (int32_t i = 0; upload.segments && i < sequences.count; i++)
        upload.segments[i] = (Segment){i * length, length, i * keys, keys};
    inputs->feature_keys = inputs_upload_segments(upload.backend, upload.arena, upload.segments, sequences.count, keys);
    Tensor floats =
        sequences_upload(upload, batch->features, tensor_shape(DTYPE_F32, keys, batch->shape.feature_width), sequences);
    inputs->features = floats;
    if (upload.activation != DTYPE_F32) {
        inputs->features = arena_tensor(upload.arena, tensor_shape_like(floats, upload.activation, floats.columns));
        kernel_copy(upload.backend, &(CopyArgs){.to = inputs->features, .from = floats});
    }
}

Inputs inputs_upload(Upload upload, const Batch *batch, Range sequences)
{
    int64_t length = batch->shape.length;
    Tensor shape = tensor_shape(DTYPE_I32, length, 1);
    Inputs inputs = {sequences, length, .random_key = batch->random_key};
    inputs.ids = sequences_upload(upload, batch->ids, shape, sequences);
    inputs.targets = sequences_upload(upload, batch->targets, shape, sequences);
    inputs.positions = sequences_upload(upload, batch->positions, shape, sequences);
    Upload whole = {upload.backend, upload.arena, .context = {.size = 1}};
    inputs.key_positions =
        upload.context.size == 1 ? inputs.positions : sequences_upload(whole, batch->positions, shape, sequences);

    bool tracing = upload.backend->tracing;
    int64_t documents = tracing ? sequences.count * (batch->shape.has_documents ? length : 1)
                                : documents_find(batch->positions + sequences.first * length, sequences.count * length,
                                                 upload.segments);
    inputs.keys = inputs_upload_segments(upload.backend, upload.arena, upload.segments, documents, length);
    upload.segments = tracing ? NULL : upload.segments + documents;
    if (batch->shape.feature_length)
        features_upload(upload, batch, &inputs);
    return inputs;
}
