/* Builds the flat arrays of a batch: token ids, positions, slot mapping, block tables and encoder inputs. */
#include "models/inference/engine/scheduled_batch.h"

#include <string.h>

static bool has_cross_attention(const BatchLimits *limits)
{
    return limits->encoder.mode == ENCODER_CROSS_ATTENTION;
}

static int64_t max_encoder_inputs(const BatchLimits *limits)
{
    if (limits->encoder.rows_per_input)
        return limits->max_encoder_rows / limits->encoder.rows_per_input;
    return has_cross_attention(limits) ? limits->max_seqs : 0;
}

BatchCounts batch_limits_max_counts(BatchLimits limits)
{
    int64_t rows_per_input = limits.encoder.rows_per_input;
    int64_t blocks_per_seq = ceil_div(kv_cache_tokens_for_length(&limits.encoder, limits.max_model_len), KV_BLOCK_SIZE);
    BatchCounts counts = {
        .tokens = (int32_t)limits.max_tokens,
        .sequences = (int32_t)limits.max_seqs,
        .logits = (int32_t)limits.max_logits,
        .kv_blocks = (int32_t)(limits.max_seqs * blocks_per_seq),
        .max_seq_len = (int32_t)limits.max_model_len,
        .copied_slots = (int32_t)(limits.max_seqs * (KV_BLOCK_SIZE - 1)),
        .encoder_inputs = (int32_t)max_encoder_inputs(&limits),
        .encoder_rows = (int32_t)limits.max_encoder_rows,
        .placeholders = (int32_t)(limits.encoder.mode == ENCODER_SPLICED ? limits.max_tokens : 0),
        .max_encoder_input_rows = (int32_t)(rows_per_input ? rows_per_input : limits.max_model_len),
    };
    if (!limits.extension)
        return counts;
    counts.custom_tokens = counts.tokens;
    counts.hidden_states = counts.logits;
    for (int i = 0; i < EXTENSION_TABLES; i++)
        counts.extension_rows[i] = limits.extension->tables[i].has_row_per_token ? counts.tokens : counts.sequences;
    return counts;
}

static int64_t extension_table_bytes(const BatchLimits *limits, BatchCounts counts, int table)
{
    if (!limits->extension)
        return 0;
    return counts.extension_rows[table] * limits->extension->tables[table].columns * (int64_t)sizeof(int32_t);
}

static EncoderBatch encoder_batch_create(Pool *pool, const EncoderConfig *config, BatchCounts max)
{
    int64_t indices = 2 * ((int64_t)max.encoder_rows + max.placeholders);
    int64_t bytes = max.encoder_inputs * (int64_t)sizeof(Segment) + indices * (int64_t)sizeof(int32_t) +
                    max.encoder_rows * encoder_row_bytes(config);
    EncoderBatch encoder = {.segments = pool_alloc(pool, bytes, 1)};
    encoder.positions = (int32_t *)(encoder.segments + max.encoder_inputs);
    encoder.slot_mapping = encoder.positions + max.encoder_rows;
    encoder.spliced_rows = encoder.slot_mapping + max.encoder_rows;
    encoder.placeholder_rows = encoder.spliced_rows + max.placeholders;
    encoder.content = (char *)(encoder.placeholder_rows + max.placeholders);
    return encoder;
}

ScheduledBatch scheduled_batch_create(Pool *pool, BatchLimits limits)
{
    BatchCounts max = batch_limits_max_counts(limits);
    int64_t segments = has_cross_attention(&limits) ? 2 * limits.max_seqs : limits.max_seqs;
    int64_t indices = 3 * limits.max_tokens + limits.max_logits + max.hidden_states + max.kv_blocks;
    int64_t bytes =
        (int64_t)sizeof(BatchCounts) + segments * (int64_t)sizeof(Segment) + indices * (int64_t)sizeof(int32_t);

    ScheduledBatch batch = {.limits = limits, .counts = pool_alloc(pool, bytes, 1)};
    batch.segments = (Segment *)(batch.counts + 1);
    batch.cross_segments = batch.segments + limits.max_seqs;
    batch.input_ids = (int32_t *)(batch.segments + segments);
    batch.positions = batch.input_ids + limits.max_tokens;
    batch.slot_mapping = batch.positions + limits.max_tokens;
    batch.logit_indices = batch.slot_mapping + limits.max_tokens;
    batch.hidden_state_indices = batch.logit_indices + limits.max_logits;
    batch.block_table = batch.hidden_state_indices + max.hidden_states;

    batch.copy_sources = POOL_NEW(pool, int32_t, max.copied_slots);
    batch.copy_destinations = POOL_NEW(pool, int32_t, max.copied_slots);
    batch.encoder = encoder_batch_create(pool, &limits.encoder, max);
    batch.extension_tables.rows = batch.counts->extension_rows;
    for (int i = 0; i < EXTENSION_TABLES; i++)
        batch.extension_tables.data[i] = pool_alloc(pool, extension_table_bytes(&limits, max, i), 1);
    return batch;
}

HostBuffer scheduled_batch_buffer(const ScheduledBatch *batch, BatchCounts counts, int index)
{
    enum { TOKEN_BUFFER, COPY_SOURCE_BUFFER, COPY_DESTINATION_BUFFER, ENCODER_BUFFER, FIRST_EXTENSION_BUFFER };
    if (index == TOKEN_BUFFER) {
        const char *end = (const char *)(batch->block_table + counts.kv_blocks);
        return (HostBuffer){batch->counts, end - (const char *)batch->counts};
    }
    if (index == COPY_SOURCE_BUFFER || index == COPY_DESTINATION_BUFFER) {
        int32_t *slots = index == COPY_SOURCE_BUFFER ? batch->copy_sources : batch->copy_destinations;
        return (HostBuffer){slots, counts.copied_slots * (int64_t)sizeof *slots};
    }
    if (index == ENCODER_BUFFER) {
        const EncoderBatch *encoder = &batch->encoder;
        const char *end = encoder->content + counts.encoder_rows * encoder_row_bytes(&batch->limits.encoder);
        return (HostBuffer){encoder->segments, counts.encoder_inputs ? end - (const char *)encoder->segments : 0};
    }
    int table = index - FIRST_EXTENSION_BUFFER;
    return (HostBuffer){batch->extension_tables.data[table], extension_table_bytes(&batch->limits, counts, table)};
}

static Range chunk_positions(SequenceChunk chunk)
{
    return (Range){chunk.position, chunk.tokens.count};
}

/* Returns the positions of the sequence that cannot be computed without running the encoder on `input`. */
static Range positions_needing_encoder(const BatchLimits *limits, const EncoderInput *input)
{
    if (has_cross_attention(limits))
        return (Range){0, 1};
    return encoder_input_placeholders(&limits->encoder, input);
}

int64_t scheduled_batch_fit_encoder(const ScheduledBatch *batch, SequenceChunk chunk)
{
    Range positions = chunk_positions(chunk);
    int64_t free_rows = batch->limits.max_encoder_rows - batch->counts->encoder_rows;
    for (int i = 0; i < chunk.encoder_inputs.count; i++) {
        const EncoderInput *input = &chunk.encoder_inputs.items[i];
        Range needing = positions_needing_encoder(&batch->limits, input);
        if (!range_intersect(needing, positions).count)
            continue;
        free_rows -= input->rows;
        bool would_split = needing.first > positions.first && range_end(needing) > range_end(positions);
        if (free_rows < 0 || would_split)
            return max_i64(0, needing.first - positions.first);
    }
    return positions.count;
}

static void encoder_batch_add(ScheduledBatch *batch, SequenceChunk chunk, const EncoderInput *input)
{
    BatchCounts *counts = batch->counts;
    EncoderBatch *encoder = &batch->encoder;
    int64_t row_bytes = encoder_row_bytes(&batch->limits.encoder);
    int32_t first = counts->encoder_rows;
    int32_t rows = (int32_t)input->rows;
    ASSERT(first + rows <= batch->limits.max_encoder_rows);

    encoder->segments[counts->encoder_inputs++] =
        (Segment){.first_row = first, .rows = rows, .first_key = first, .keys = rows};
    memcpy(encoder->content + first * row_bytes, encoder_input_content(input), (size_t)(rows * row_bytes));
    for (int32_t i = 0; i < rows; i++) {
        encoder->positions[first + i] = i;
        encoder->slot_mapping[first + i] =
            has_cross_attention(&batch->limits) ? kv_cache_slot(chunk.block_table, i) : 0;
    }
    counts->encoder_rows += rows;
}

/* `placeholders` are those of the input's positions that lie in the chunk. The input's rows are about to be added. */
static void placeholders_add(ScheduledBatch *batch, SequenceChunk chunk, const EncoderInput *input, Range placeholders)
{
    BatchCounts *counts = batch->counts;
    int64_t first_spliced_row = counts->encoder_rows + batch->limits.encoder.spliced_rows.first;
    for (int64_t position = placeholders.first; position < range_end(placeholders); position++) {
        int32_t index = counts->placeholders++;
        batch->encoder.spliced_rows[index] = (int32_t)(first_spliced_row + position - input->placeholder_offset);
        batch->encoder.placeholder_rows[index] = (int32_t)(counts->tokens + position - chunk.position);
    }
}

/* It must come before the chunk's own tokens and block table are added. */
static void encoder_inputs_add(ScheduledBatch *batch, SequenceChunk chunk)
{
    BatchCounts *counts = batch->counts;
    for (int i = 0; i < chunk.encoder_inputs.count; i++) {
        const EncoderInput *input = &chunk.encoder_inputs.items[i];
        counts->max_encoder_input_rows = (int32_t)max_i64(counts->max_encoder_input_rows, input->rows);
        Range needing = range_intersect(positions_needing_encoder(&batch->limits, input), chunk_positions(chunk));
        if (!needing.count)
            continue;
        if (batch->limits.encoder.mode == ENCODER_SPLICED)
            placeholders_add(batch, chunk, input, needing);
        encoder_batch_add(batch, chunk, input);
    }
    if (has_cross_attention(&batch->limits))
        batch->cross_segments[counts->sequences] = (Segment){
            .first_row = counts->tokens,
            .rows = (int32_t)chunk.tokens.count,
            .first_key = counts->kv_blocks * KV_BLOCK_SIZE,
            .keys = (int32_t)chunk.encoder_inputs.items[0].rows,
        };
}

/* Asks for the logits, or the hidden states, of the last tokens that were added. */
static void outputs_add(ScheduledBatch *batch, SequenceChunk chunk)
{
    BatchCounts *counts = batch->counts;
    int32_t *indices = chunk.custom_input ? batch->hidden_state_indices : batch->logit_indices;
    int32_t *count = chunk.custom_input ? &counts->hidden_states : &counts->logits;
    ASSERT(chunk.num_outputs <= chunk.tokens.count && *count + chunk.num_outputs <= batch->limits.max_logits);
    for (int32_t row = counts->tokens - (int32_t)chunk.num_outputs; row < counts->tokens; row++)
        indices[(*count)++] = row;
}

void scheduled_batch_add(ScheduledBatch *batch, SequenceChunk chunk)
{
    const BatchLimits *limits = &batch->limits;
    BatchCounts *counts = batch->counts;
    int32_t length = (int32_t)chunk.tokens.count;
    int32_t seq_len = (int32_t)chunk.position + length;
    int32_t cross_blocks = (int32_t)kv_cache_cross_attention_blocks(&limits->encoder, chunk.encoder_inputs);
    ASSERT(counts->tokens + length <= limits->max_tokens);
    ASSERT(counts->sequences < limits->max_seqs && seq_len <= limits->max_model_len);

    encoder_inputs_add(batch, chunk);
    if (chunk.custom_input) {
        limits->extension->add_chunk(limits->extension, batch->extension_tables, chunk.custom_input,
                                     chunk_positions(chunk), counts->tokens);
        counts->custom_tokens += length;
    }

    batch->segments[counts->sequences++] = (Segment){
        .first_row = counts->tokens,
        .rows = length,
        .first_key = (counts->kv_blocks + cross_blocks) * KV_BLOCK_SIZE,
        .keys = seq_len,
    };
    for (int32_t i = 0; i < length; i++) {
        int32_t row = counts->tokens++;
        int32_t position = (int32_t)chunk.position + i;
        batch->input_ids[row] = chunk.tokens.ids[i];
        batch->positions[row] = position;
        batch->slot_mapping[row] = kv_cache_slot(chunk.block_table + cross_blocks, position);
    }
    outputs_add(batch, chunk);

    int32_t blocks = cross_blocks + (int32_t)ceil_div(seq_len, KV_BLOCK_SIZE);
    memcpy(batch->block_table + counts->kv_blocks, chunk.block_table, (size_t)blocks * sizeof *chunk.block_table);
    counts->kv_blocks += blocks;
    counts->max_seq_len = (int32_t)max_i64(counts->max_seq_len, seq_len);
}

/* A batch's copies run at once, so a slot that is yet to be copied into cannot be read. Its source can. */
static int32_t slot_original(const ScheduledBatch *batch, int32_t slot)
{
    for (int32_t i = batch->counts->copied_slots - 1; i >= 0; i--)
        if (batch->copy_destinations[i] == slot)
            return batch->copy_sources[i];
    return slot;
}

void scheduled_batch_copy_slots(ScheduledBatch *batch, int32_t from_block, int32_t to_block, int32_t slots)
{
    ASSERT(batch->counts->copied_slots + slots <= batch_limits_max_counts(batch->limits).copied_slots);
    for (int32_t i = 0; i < slots; i++) {
        int32_t source = slot_original(batch, from_block * KV_BLOCK_SIZE + i);
        int32_t index = batch->counts->copied_slots++;
        batch->copy_sources[index] = source;
        batch->copy_destinations[index] = to_block * KV_BLOCK_SIZE + i;
    }
}
