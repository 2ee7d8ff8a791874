#include "models/nn/inputs.h"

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

/* Some sequences of a host array that has `shape` for each sequence. */
static Tensor sequences_upload(Backend *backend, Arena *arena, const void *host, Tensor shape, Range sequences)
{
    Tensor tensor = arena_tensor(arena, tensor_shape(shape.dtype, sequences.count * shape.rows, shape.columns));
    tensor.length = shape.rows;
    if (!backend->tracing)
        backend_upload(backend, tensor, (const char *)host + sequences.first * tensor_bytes(shape));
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

static void features_upload(Backend *backend, Arena *arena, const Batch *batch, Range sequences, Segment *segments,
                            Inputs *inputs)
{
    int32_t length = (int32_t)batch->shape.length;
    int32_t keys = (int32_t)batch->shape.feature_length;
    for (int32_t i = 0; !backend->tracing && i < sequences.count; i++)
        segments[i] = (Segment){i * length, length, i * keys, keys};
    Tensor shape = tensor_shape(DTYPE_F32, keys, batch->shape.feature_width);
    inputs->features = sequences_upload(backend, arena, batch->features, shape, sequences);
    inputs->feature_keys = inputs_upload_segments(backend, arena, segments, sequences.count, keys);
}

Inputs inputs_upload(Backend *backend, Arena *arena, const Batch *batch, Range sequences, DType activation,
                     Segment *segments)
{
    int64_t length = batch->shape.length;
    Tensor shape = tensor_shape(DTYPE_I32, length, 1);
    Inputs inputs = {.random_key = batch->random_key, .first_sequence = sequences.first};
    inputs.ids = sequences_upload(backend, arena, batch->ids, shape, sequences);
    inputs.targets = sequences_upload(backend, arena, batch->targets, shape, sequences);
    inputs.positions = sequences_upload(backend, arena, batch->positions, shape, sequences);

    int64_t documents = backend->tracing
                            ? sequences.count * (batch->shape.has_documents ? length : 1)
                            : documents_find(batch->positions + sequences.first * length, inputs.ids.rows, segments);
    inputs.keys = inputs_upload_segments(backend, arena, segments, documents, length);
    if (batch->shape.feature_length)
        features_upload(backend, arena, batch, sequences, backend->tracing ? NULL : segments + documents, &inputs);
    if (batch->shape.feature_length && activation != DTYPE_F32) {
        Tensor floats = inputs.features;
        inputs.features = arena_tensor(arena, tensor_shape_like(floats, activation, floats.columns));
        kernel_copy(backend, &(CopyArgs){.to = inputs.features, .from = floats});
    }
    return inputs;
}
