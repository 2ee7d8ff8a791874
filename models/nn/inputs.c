#include "models/nn/inputs.h"

Tensor inputs_upload_indices(Backend *backend, Arena *arena, const void *host, int64_t rows, int64_t columns)
{
    Tensor indices = arena_alloc_tensor(arena, tensor_shape(DTYPE_I32, rows, columns));
    backend_upload(backend, indices, host);
    return indices;
}

AttentionMetadata inputs_upload_segments(Backend *backend, Arena *arena, const Segment *segments, int64_t count,
                                         int64_t max_keys)
{
    Tensor uploaded = inputs_upload_indices(backend, arena, segments, count, SEGMENT_WORDS);
    return (AttentionMetadata){.segments = uploaded, .max_keys = max_keys};
}

/* Uploads this context-parallel rank's positions of some sequences. The host array has `shape` for each sequence. */
static Tensor sequences_upload(InputUploader uploader, const void *host, Tensor shape, Range sequences)
{
    Axis context = uploader.context;
    int64_t local_length = cp_local_length(context, context.index, shape.rows);
    Tensor tensor =
        arena_alloc_tensor(uploader.arena, tensor_shape(shape.dtype, sequences.count * local_length, shape.columns));
    tensor.length = local_length;

    int64_t row_bytes = shape.columns * dtype_size(shape.dtype);
    for (int64_t row = 0; !uploader.backend->tracing && row < tensor.rows;) {
        Range positions = cp_positions_from(context, context.index, shape.rows, row % local_length);
        int64_t host_row = (sequences.first + row / local_length) * shape.rows + positions.first;
        /* Whole sequences are contiguous on the host, so one copy takes them all. */
        Range rows = {row, context.size == 1 ? tensor.rows : positions.count};
        backend_upload(uploader.backend, tensor_slice_rows(tensor, rows), (const char *)host + host_row * row_bytes);
        row += rows.count;
    }
    return tensor;
}

static Tensor features_upload(InputUploader uploader, const void *host, Tensor shape, Range sequences)
{
    Tensor floats = sequences_upload(uploader, host, shape, sequences);
    if (uploader.activation_dtype == DTYPE_F32)
        return floats;
    Tensor cast =
        arena_alloc_tensor(uploader.arena, tensor_shape_like(floats, uploader.activation_dtype, shape.columns));
    kernel_copy(uploader.backend, &(CopyArgs){.to = cast, .from = floats});
    return cast;
}

TokenInputs inputs_upload_tokens(InputUploader uploader, const void *content, const int32_t *positions,
                                 int64_t feature_size, int64_t length, Range sequences)
{
    Tensor index_shape = tensor_shape(DTYPE_I32, length, 1);
    TokenInputs tokens = {.length = length};
    if (feature_size)
        tokens.features = features_upload(uploader, content, tensor_shape(DTYPE_F32, length, feature_size), sequences);
    else
        tokens.ids = sequences_upload(uploader, content, index_shape, sequences);
    tokens.positions = sequences_upload(uploader, positions, index_shape, sequences);
    return tokens;
}

/* The next three are limits for one sequence. */
static int64_t max_documents(BatchShape shape)
{
    return shape.has_documents ? shape.sequence_length : 1;
}

static int64_t max_encoder_inputs(BatchShape shape)
{
    if (shape.encoder.rows_per_input)
        return shape.encoder_length / shape.encoder.rows_per_input;
    /* Each document has a prompt, and the padding counts as one more. */
    return min_i64(shape.encoder_length, max_documents(shape) + 1);
}

static int64_t max_spliced_rows(BatchShape shape)
{
    return batch_spliced_capacity(shape) * shape.encoder.spliced_rows.count;
}

int64_t inputs_scratch_count(BatchShape shape, Axis context)
{
    /* An encoder input has a segment for self-attention and one for cross-attention; a spliced row has two indices. */
    int64_t count =
        SEGMENT_WORDS * (max_documents(shape) + 2 * max_encoder_inputs(shape)) + 2 * max_spliced_rows(shape);
    int64_t tokens = shape.sequence_length;
    int64_t encoded = shape.encoder_length;
    count += context_metadata_scratch_count(context, tokens, tokens, max_documents(shape));
    if (shape.encoder.mode != ENCODER_NONE) {
        count += context_metadata_scratch_count(context, encoded, encoded, max_encoder_inputs(shape));
        count += context_metadata_scratch_count(context, tokens, encoded, max_encoder_inputs(shape));
    }
    return count;
}

int32_t *inputs_scratch_alloc(InputUploader *uploader, int64_t count)
{
    if (uploader->backend->tracing)
        return NULL;
    int32_t *start = uploader->scratch;
    uploader->scratch += count;
    return start;
}

/* Segments in host memory. A trace has no items, and only their greatest count. */
typedef struct {
    Segment *items;
    int64_t count;
} Segments;

/* Makes a segment of each run of positions that starts at 0, so that packed documents do not attend to each other. */
static Segments segments_from_positions(InputUploader *uploader, const int32_t *positions, int64_t length,
                                        Range sequences, int64_t max_per_sequence)
{
    int64_t capacity = max_per_sequence * sequences.count;
    Segments found = {.items = (Segment *)inputs_scratch_alloc(uploader, SEGMENT_WORDS * capacity)};
    if (!found.items)
        return (Segments){.count = capacity};
    positions += sequences.first * length;
    for (int32_t row = 0; row < sequences.count * length; row++) {
        if (positions[row] == 0)
            found.count++;
        ASSERT(found.count <= capacity);
        int32_t first = row - positions[row];
        int32_t rows = positions[row] + 1;
        found.items[found.count - 1] = (Segment){.first_row = first, .rows = rows, .first_key = first, .keys = rows};
    }
    return found;
}

/* Pairs a sequence's nth document with its nth encoder input. Its last input takes all the documents that are left,
 * which for padding may be none. */
static Segments cross_attention_segments(InputUploader *uploader, BatchShape shape, Segments documents,
                                         Segments encoded)
{
    Segments pairs = {(Segment *)inputs_scratch_alloc(uploader, SEGMENT_WORDS * encoded.count), encoded.count};
    bool is_tracing = !pairs.items || !documents.items || !encoded.items;
    if (is_tracing)
        return pairs;
    int64_t document = 0;
    int64_t row = 0;
    for (int64_t i = 0; i < encoded.count; i++) {
        Segment input = encoded.items[i];
        int64_t sequence = input.first_key / shape.encoder_length;
        int64_t sequence_end = (sequence + 1) * shape.sequence_length;
        bool is_last = (input.first_key + input.keys) % shape.encoder_length == 0;
        int64_t first_row = row;
        while (row < sequence_end && (is_last || row == first_row))
            row += documents.items[document++].rows;
        pairs.items[i] = (Segment){
            .first_row = (int32_t)first_row,
            .rows = (int32_t)(row - first_row),
            .first_key = input.first_key,
            .keys = input.keys,
        };
    }
    return pairs;
}

/* Lists each encoder row that is spliced in, with its placeholder token, and returns how many there are. */
static int64_t splices_list(const Batch *batch, Range sequences, int32_t *encoder_rows, int32_t *placeholder_rows)
{
    BatchShape shape = batch->shape;
    Range spliced = shape.encoder.spliced_rows;
    int64_t inputs_per_sequence = batch_spliced_capacity(shape);
    const int32_t *offsets = batch->encoder_inputs.placeholder_offsets + sequences.first * inputs_per_sequence;
    int64_t count = 0;
    for (int64_t input = 0; input < sequences.count * inputs_per_sequence; input++) {
        if (offsets[input] == NO_PLACEHOLDER)
            continue;
        int64_t first_encoder_row = input * shape.encoder.rows_per_input + spliced.first;
        int64_t first_placeholder = input / inputs_per_sequence * shape.sequence_length + offsets[input];
        for (int64_t i = 0; i < spliced.count; i++) {
            encoder_rows[count] = (int32_t)(first_encoder_row + i);
            placeholder_rows[count] = (int32_t)(first_placeholder + i);
            count++;
        }
    }
    return count;
}

static void splices_upload(InputUploader *uploader, const Batch *batch, Inputs *inputs)
{
    int64_t count = inputs->sequences.count * max_spliced_rows(batch->shape);
    int32_t *encoder_rows = inputs_scratch_alloc(uploader, count);
    int32_t *placeholder_rows = inputs_scratch_alloc(uploader, count);
    if (encoder_rows && placeholder_rows)
        count = splices_list(batch, batch_local_rows(batch, inputs->sequences), encoder_rows, placeholder_rows);
    inputs->spliced_rows = inputs_upload_indices(uploader->backend, uploader->arena, encoder_rows, count, 1);
    inputs->placeholder_rows = inputs_upload_indices(uploader->backend, uploader->arena, placeholder_rows, count, 1);
}

static void encoder_inputs_upload(InputUploader *uploader, const Batch *batch, Segments documents, Inputs *inputs)
{
    BatchShape shape = batch->shape;
    const BatchEncoderInputs *host = &batch->encoder_inputs;
    Range rows = batch_local_rows(batch, inputs->sequences);
    int64_t max_keys = shape.encoder.rows_per_input ? shape.encoder.rows_per_input : shape.encoder_length;
    Segments encoded =
        segments_from_positions(uploader, host->positions, shape.encoder_length, rows, max_encoder_inputs(shape));
    inputs->encoder = inputs_upload_tokens(*uploader, host->content, host->positions, shape.encoder.feature_size,
                                           shape.encoder_length, rows);
    inputs->encoder.attention =
        inputs_upload_segments(uploader->backend, uploader->arena, encoded.items, encoded.count, max_keys);
    WholeAttention whole = {
        .sequences = rows.count,
        .query_length = shape.encoder_length,
        .key_length = shape.encoder_length,
        .segments = encoded.items,
        .segment_count = encoded.count,
        .max_keys = max_keys,
    };
    inputs->encoder.context = context_metadata_upload(uploader, &whole);
    if (shape.encoder.mode == ENCODER_SPLICED) {
        splices_upload(uploader, batch, inputs);
        return;
    }
    Segments pairs = cross_attention_segments(uploader, shape, documents, encoded);
    inputs->cross_attention =
        inputs_upload_segments(uploader->backend, uploader->arena, pairs.items, pairs.count, max_keys);
    whole.query_length = shape.sequence_length;
    whole.segments = pairs.items;
    inputs->cross_context = context_metadata_upload(uploader, &whole);
}

Inputs inputs_upload(InputUploader uploader, const Batch *batch, Range sequences)
{
    int64_t length = batch->shape.sequence_length;
    Inputs inputs = {.sequences = sequences, .rng_key = batch->dropout_key};
    sequences = batch_local_rows(batch, sequences);
    inputs.tokens = inputs_upload_tokens(uploader, batch->input_ids, batch->positions, 0, length, sequences);
    inputs.targets = sequences_upload(uploader, batch->targets, tensor_shape(DTYPE_I32, length, 1), sequences);
    if (batch->shape.is_weighted)
        inputs.loss_weights =
            sequences_upload(uploader, batch->loss_weights, tensor_shape(DTYPE_F32, length, 1), sequences);
    Segments documents =
        segments_from_positions(&uploader, batch->positions, length, sequences, max_documents(batch->shape));
    inputs.tokens.attention =
        inputs_upload_segments(uploader.backend, uploader.arena, documents.items, documents.count, length);
    WholeAttention whole = {
        .sequences = sequences.count,
        .query_length = length,
        .key_length = length,
        .segments = documents.items,
        .segment_count = documents.count,
        .max_keys = length,
        .wants_key_blocks = uploader.activation_dtype != DTYPE_F32,
    };
    inputs.tokens.context = context_metadata_upload(&uploader, &whole);
    if (batch->shape.encoder.mode != ENCODER_NONE)
        encoder_inputs_upload(&uploader, batch, documents, &inputs);
    return inputs;
}
