#include "models/nn/inputs.h"

#include "parallel/axes/context_parallel.h"

enum { SEGMENT_INDICES = sizeof(Segment) / sizeof(int32_t) };

Tensor inputs_upload_indices(Backend *backend, Arena *arena, const void *host, int64_t rows, int64_t columns)
{
    Tensor indices = arena_alloc_tensor(arena, tensor_shape(DTYPE_I32, rows, columns));
    backend_upload(backend, indices, host);
    return indices;
}

/* This rank's share of some sequences of a host array that has `shape` for each. */
static Tensor sequences_upload(InputUploader upload, const void *host, Tensor shape, Range sequences)
{
    Range own = cp_positions(upload.context, upload.context.index, shape.rows);
    Tensor tensor =
        arena_alloc_tensor(upload.arena, tensor_shape(shape.dtype, sequences.count * own.count, shape.columns));
    tensor.length = own.count;
    int64_t together = own.count == shape.rows ? sequences.count : 1;
    for (int64_t i = 0; !upload.backend->tracing && own.count && i < sequences.count; i += together) {
        int64_t row = (sequences.first + i) * shape.rows + own.first;
        backend_upload(upload.backend, tensor_slice_rows(tensor, (Range){i * own.count, together * own.count}),
                       (const char *)host + row * shape.columns * dtype_size(shape.dtype));
    }
    return tensor;
}

AttentionMetadata inputs_upload_segments(Backend *backend, Arena *arena, const Segment *segments, int64_t count,
                                         int64_t most_keys)
{
    Tensor uploaded = inputs_upload_indices(backend, arena, segments, count, SEGMENT_INDICES);
    return (AttentionMetadata){.segments = uploaded, .max_keys = most_keys};
}

TokenInputs inputs_upload_tokens(InputUploader upload, const void *content, const int32_t *positions,
                                 int64_t feature_width, int64_t length, Range sequences)
{
    Tensor indices = tensor_shape(DTYPE_I32, length, 1);
    TokenInputs strand = {length};
    if (feature_width)
        strand.features = sequences_upload(upload, content, tensor_shape(DTYPE_F32, length, feature_width), sequences);
    else
        strand.ids = sequences_upload(upload, content, indices, sequences);
    if (feature_width && upload.activation_dtype != DTYPE_F32) {
        Tensor floats = strand.features;
        strand.features =
            arena_alloc_tensor(upload.arena, tensor_shape_like(floats, upload.activation_dtype, feature_width));
        kernel_copy(upload.backend, &(CopyArgs){.to = strand.features, .from = floats});
    }
    strand.positions = strand.all_positions = sequences_upload(upload, positions, indices, sequences);
    InputUploader whole = {.backend = upload.backend, .arena = upload.arena, .context = {.size = 1}};
    if (upload.context.size > 1)
        strand.all_positions = sequences_upload(whole, positions, indices, sequences);
    return strand;
}

static int64_t most_documents(BatchShape shape)
{
    return shape.has_documents ? shape.sequence_length : 1;
}

static int64_t most_exhibits(BatchShape shape)
{
    return shape.encoder.rows_per_input ? shape.encoder_length / shape.encoder.rows_per_input
                                        : min_i64(shape.encoder_length, most_documents(shape) + 1);
}

static int64_t most_splices(BatchShape shape)
{
    return batch_spliced_capacity(shape) * shape.encoder.spliced_rows.count;
}

int64_t inputs_scratch_count(BatchShape shape)
{
    return SEGMENT_INDICES * (most_documents(shape) + 2 * most_exhibits(shape)) + 2 * most_splices(shape);
}

/* Segments in host memory. While tracing there is only their greatest count. */
typedef struct {
    Segment *items;
    int64_t count;
} Segments;

static int32_t *room_take(InputUploader *upload, int64_t indices)
{
    if (upload->backend->tracing)
        return NULL;
    upload->scratch += indices;
    return upload->scratch - indices;
}

static Segments documents_find(InputUploader *upload, const int32_t *positions, int64_t length, Range sequences,
                               int64_t most)
{
    Segments found = {(Segment *)room_take(upload, SEGMENT_INDICES * most * sequences.count)};
    if (!found.items)
        return (Segments){.count = most * sequences.count};
    positions += sequences.first * length;
    for (int32_t row = 0; row < sequences.count * length; row++) {
        found.count += positions[row] == 0;
        ASSERT(found.count <= most * sequences.count);
        int32_t first = row - positions[row];
        found.items[found.count - 1] =
            (Segment){.first_row = first, .rows = positions[row] + 1, .first_key = first, .keys = positions[row] + 1};
    }
    return found;
}

/* A sequence's last exhibit takes all the documents that are left, which for padding may be none. */
static Segments documents_pair(InputUploader *upload, BatchShape shape, Segments documents, Segments exhibits)
{
    Segments pairs = {(Segment *)room_take(upload, SEGMENT_INDICES * exhibits.count), exhibits.count};
    for (int64_t i = 0, document = 0, row = 0; pairs.items && i < exhibits.count; i++) {
        Segment exhibit = exhibits.items[i];
        int64_t end = (exhibit.first_key / shape.encoder_length + 1) * shape.sequence_length;
        bool is_last = (exhibit.first_key + exhibit.keys) % shape.encoder_length == 0;
        int64_t first = row;
        while (row < end && (is_last || row == first))
            row += documents.items[document++].rows;
        pairs.items[i] = (Segment){.first_row = (int32_t)first,
                                   .rows = (int32_t)(row - first),
                                   .first_key = exhibit.first_key,
                                   .keys = exhibit.keys};
    }
    return pairs;
}

static void splices_upload(InputUploader *upload, const Batch *batch, Inputs *inputs)
{
    BatchShape shape = batch->shape;
    Range spliced = shape.encoder.spliced_rows;
    int64_t slots = batch_spliced_capacity(shape);
    int64_t most = inputs->sequences.count * most_splices(shape);
    int32_t *rows = room_take(upload, most);
    int32_t *places = room_take(upload, most);
    int64_t count = rows ? 0 : most;
    for (int64_t slot = 0; rows && slot < inputs->sequences.count * slots; slot++) {
        int32_t place = batch->encoder_inputs.placeholder_offsets[inputs->sequences.first * slots + slot];
        for (int64_t i = 0; place != NO_PLACEHOLDER && i < spliced.count; i++, count++) {
            rows[count] = (int32_t)(slot * shape.encoder.rows_per_input + spliced.first + i);
            places[count] = (int32_t)(slot / slots * shape.sequence_length + place + i);
        }
    }
    inputs->spliced_rows = inputs_upload_indices(upload->backend, upload->arena, rows, count, 1);
    inputs->placeholder_rows = inputs_upload_indices(upload->backend, upload->arena, places, count, 1);
}

static void exhibits_upload(InputUploader *upload, const Batch *batch, Segments documents, Inputs *inputs)
{
    BatchShape shape = batch->shape;
    const int32_t *positions = batch->encoder_inputs.positions;
    int64_t most_keys = shape.encoder.rows_per_input ? shape.encoder.rows_per_input : shape.encoder_length;
    Segments exhibits =
        documents_find(upload, positions, shape.encoder_length, inputs->sequences, most_exhibits(shape));
    inputs->encoder = inputs_upload_tokens(*upload, batch->encoder_inputs.content, positions,
                                           shape.encoder.feature_size, shape.encoder_length, inputs->sequences);
    inputs->encoder.attention =
        inputs_upload_segments(upload->backend, upload->arena, exhibits.items, exhibits.count, most_keys);
    if (shape.encoder.mode == ENCODER_SPLICED) {
        splices_upload(upload, batch, inputs);
        return;
    }
    Segments pairs = documents_pair(upload, shape, documents, exhibits);
    inputs->cross_attention =
        inputs_upload_segments(upload->backend, upload->arena, pairs.items, pairs.count, most_keys);
}

Inputs inputs_upload(InputUploader upload, const Batch *batch, Range sequences)
{
    int64_t length = batch->shape.sequence_length;
    Inputs inputs = {.sequences = sequences,
                     .tokens = inputs_upload_tokens(upload, batch->input_ids, batch->positions, 0, length, sequences),
                     .rng_key = batch->dropout_key};
    inputs.targets = sequences_upload(upload, batch->targets, tensor_shape(DTYPE_I32, length, 1), sequences);
    Segments documents = documents_find(&upload, batch->positions, length, sequences, most_documents(batch->shape));
    inputs.tokens.attention =
        inputs_upload_segments(upload.backend, upload.arena, documents.items, documents.count, length);
    if (batch->shape.encoder.mode)
        exhibits_upload(&upload, batch, documents, &inputs);
    return inputs;
}
