#include "models/inference/engine/scheduled_batch.h"

#include <string.h>

static bool room_attends(BatchLimits room)
{
    return room.encoder.mode == ENCODER_CROSS_ATTENTION;
}

int64_t kv_cache_cross_attention_blocks(BatchLimits room, EncoderInputs exhibits)
{
    return room_attends(room) ? ceil_div(exhibits.items->rows, KV_BLOCK_SIZE) : 0;
}

int64_t kv_cache_tokens_for_length(const EncoderConfig *encoder, int64_t context)
{
    return encoder->mode == ENCODER_CROSS_ATTENTION ? 2 * round_up(context, KV_BLOCK_SIZE) : context;
}

int64_t kv_cache_max_length(const EncoderConfig *encoder, int64_t cache_rows)
{
    return encoder->mode == ENCODER_CROSS_ATTENTION ? cache_rows / 2 / KV_BLOCK_SIZE * KV_BLOCK_SIZE : cache_rows;
}

BatchCounts batch_limits_max_counts(BatchLimits room)
{
    int64_t exhibit_rows = room.encoder.rows_per_input;
    HelmCounts helms = {(int32_t)room.max_tokens, (int32_t)room.max_seqs, (int32_t)room.max_seqs};
    return (BatchCounts){
        .tokens = (int32_t)room.max_tokens,
        .sequences = (int32_t)room.max_seqs,
        .logits = (int32_t)room.max_logits,
        .kv_blocks = (int32_t)(room.max_seqs *
                               ceil_div(kv_cache_tokens_for_length(&room.encoder, room.max_model_len), KV_BLOCK_SIZE)),
        .max_seq_len = (int32_t)room.max_model_len,
        .encoder_inputs =
            (int32_t)(exhibit_rows ? room.max_encoder_rows / exhibit_rows : room_attends(room) * room.max_seqs),
        .encoder_rows = (int32_t)room.max_encoder_rows,
        .placeholders = (int32_t)(room.encoder.mode == ENCODER_SPLICED ? room.max_tokens : 0),
        .max_encoder_input_rows = (int32_t)(exhibit_rows ? exhibit_rows : room.max_model_len),
        .hidden_states = room.steered_blocks ? (int32_t)room.max_logits : 0,
        .helms = room.steered_blocks ? helms : (HelmCounts){0},
    };
}

static EncoderBatch exhibits_create(Pool *pool, const EncoderConfig *encoder, BatchCounts most)
{
    int64_t indices = 2 * ((int64_t)most.encoder_rows + most.placeholders);
    int64_t bytes = most.encoder_inputs * (int64_t)sizeof(Segment) + indices * (int64_t)sizeof(int32_t) +
                    most.encoder_rows * encoder_row_bytes(encoder);
    EncoderBatch exhibits = {pool_alloc(pool, bytes, 1)};
    exhibits.positions = (int32_t *)(exhibits.segments + most.encoder_inputs);
    exhibits.slot_mapping = exhibits.positions + most.encoder_rows;
    exhibits.spliced_rows = exhibits.slot_mapping + most.encoder_rows;
    exhibits.placeholder_rows = exhibits.spliced_rows + most.placeholders;
    exhibits.content = (char *)(exhibits.placeholder_rows + most.placeholders);
    return exhibits;
}

ScheduledBatch scheduled_batch_create(Pool *pool, BatchLimits room)
{
    BatchCounts most = batch_limits_max_counts(room);
    int64_t segments = room.max_seqs * (1 + room_attends(room));
    int64_t indices = 3 * room.max_tokens + room.max_logits + most.hidden_states + most.kv_blocks;
    int64_t bytes =
        (int64_t)sizeof(BatchCounts) + segments * (int64_t)sizeof(Segment) + indices * (int64_t)sizeof(int32_t);
    ScheduledBatch order = {
        .limits = room, .counts = pool_alloc(pool, bytes, 1), .encoder = exhibits_create(pool, &room.encoder, most)};
    order.segments = (Segment *)(order.counts + 1);
    order.cross_segments = order.segments + room.max_seqs;
    order.input_ids = (int32_t *)(order.segments + segments);
    order.positions = order.input_ids + room.max_tokens;
    order.slot_mapping = order.positions + room.max_tokens;
    order.logit_indices = order.slot_mapping + room.max_tokens;
    order.hidden_state_indices = order.logit_indices + room.max_logits;
    order.block_table = order.hidden_state_indices + most.hidden_states;
    order.helms = helm_tables_create(pool, room.steered_blocks, most.helms);
    return order;
}

OrderPiece order_piece(const ScheduledBatch *order, BatchCounts counts, int index)
{
    const EncoderBatch *exhibits = &order->encoder;
    const HelmTables *helms = &order->helms;
    int64_t content = counts.encoder_rows * encoder_row_bytes(&order->limits.encoder);
    const OrderPiece pieces[ORDER_PIECES] = {
        {order->counts, (char *)(order->block_table + counts.kv_blocks) - (char *)order->counts},
        {exhibits->segments, counts.encoder_inputs ? exhibits->content - (char *)exhibits->segments + content : 0},
        {helms->steers, counts.helms.steers * (int64_t)sizeof(SeededRow)},
        {helms->mirrors, counts.helms.mirrors * helms->blocks * (int64_t)sizeof(NoiseRow)},
        {helms->routes, counts.helms.routes * helms->blocks * (int64_t)sizeof(uint32_t)},
    };
    return pieces[index];
}

/* The positions with which an exhibit is encoded. */
static Range exhibit_occasion(BatchLimits room, const EncoderInput *exhibit)
{
    return room_attends(room) ? (Range){0, 1} : encoder_input_placeholders(&room.encoder, exhibit);
}

int64_t scheduled_batch_fit_encoder(const ScheduledBatch *order, SequenceChunk stretch)
{
    Range run = {stretch.position, stretch.tokens.count};
    int64_t spare = order->limits.max_encoder_rows - order->counts->encoder_rows;
    for (int i = 0; i < stretch.encoder_inputs.count; i++) {
        Range occasion = exhibit_occasion(order->limits, &stretch.encoder_inputs.items[i]);
        if (!range_intersect(occasion, run).count)
            continue;
        spare -= stretch.encoder_inputs.items[i].rows;
        if (spare < 0 || (occasion.first > run.first && range_end(occasion) > range_end(run)))
            return max_i64(0, occasion.first - run.first);
    }
    return run.count;
}

static int32_t cache_row(const int32_t *pages, int32_t slot)
{
    return pages[slot / KV_BLOCK_SIZE] * KV_BLOCK_SIZE + slot % KV_BLOCK_SIZE;
}

/* `met` are the stretch's positions that it is encoded with. The stretch's own rows have not been added yet. */
static void exhibit_add(ScheduledBatch *order, SequenceChunk stretch, const EncoderInput *exhibit, Range met)
{
    BatchCounts *counts = order->counts;
    EncoderBatch *added = &order->encoder;
    const EncoderConfig *encoder = &order->limits.encoder;
    int32_t first = counts->encoder_rows;
    int32_t rows = (int32_t)exhibit->rows;
    ASSERT(first + rows <= order->limits.max_encoder_rows);
    added->segments[counts->encoder_inputs++] =
        (Segment){.first_row = first, .rows = rows, .first_key = first, .keys = rows};
    memcpy(added->content + first * encoder_row_bytes(encoder), encoder_input_content(exhibit),
           (size_t)(rows * encoder_row_bytes(encoder)));
    for (int32_t i = 0; i < rows; i++) {
        added->positions[first + i] = i;
        added->slot_mapping[first + i] = room_attends(order->limits) ? cache_row(stretch.block_table, i) : 0;
    }
    for (int64_t at = met.first; encoder->mode == ENCODER_SPLICED && at < range_end(met);
         at++, counts->placeholders++) {
        added->spliced_rows[counts->placeholders] =
            (int32_t)(first + encoder->spliced_rows.first + at - exhibit->placeholder_offset);
        added->placeholder_rows[counts->placeholders] = (int32_t)(counts->tokens + at - stretch.position);
    }
    counts->encoder_rows += rows;
}

static void exhibits_add(ScheduledBatch *order, SequenceChunk stretch)
{
    BatchCounts *counts = order->counts;
    for (int i = 0; i < stretch.encoder_inputs.count; i++) {
        const EncoderInput *exhibit = &stretch.encoder_inputs.items[i];
        Range met =
            range_intersect(exhibit_occasion(order->limits, exhibit), (Range){stretch.position, stretch.tokens.count});
        if (met.count)
            exhibit_add(order, stretch, exhibit, met);
        counts->max_encoder_input_rows = (int32_t)max_i64(counts->max_encoder_input_rows, exhibit->rows);
    }
    if (room_attends(order->limits))
        order->cross_segments[counts->sequences] = (Segment){.first_row = counts->tokens,
                                                             .rows = (int32_t)stretch.tokens.count,
                                                             .first_key = counts->kv_blocks * KV_BLOCK_SIZE,
                                                             .keys = (int32_t)stretch.encoder_inputs.items->rows};
}

void scheduled_batch_add(ScheduledBatch *order, SequenceChunk stretch)
{
    BatchCounts *counts = order->counts;
    Tokens tokens = stretch.tokens;
    int32_t keys = (int32_t)(stretch.position + tokens.count);
    int32_t ahead = (int32_t)kv_cache_cross_attention_blocks(order->limits, stretch.encoder_inputs);
    int32_t *wanted = stretch.helm ? order->hidden_state_indices : order->logit_indices;
    int32_t *wanted_count = stretch.helm ? &counts->hidden_states : &counts->logits;
    ASSERT(counts->tokens + tokens.count <= order->limits.max_tokens && counts->sequences < order->limits.max_seqs &&
           *wanted_count + stretch.num_outputs <= order->limits.max_logits && keys <= order->limits.max_model_len);
    exhibits_add(order, stretch);
    if (stretch.helm)
        helm_tables_add(&order->helms, &counts->helms, stretch.helm, (Range){stretch.position, tokens.count},
                        counts->tokens);
    order->segments[counts->sequences++] = (Segment){.first_row = counts->tokens,
                                                     .rows = (int32_t)tokens.count,
                                                     .first_key = (counts->kv_blocks + ahead) * KV_BLOCK_SIZE,
                                                     .keys = keys};
    for (int32_t at = (int32_t)stretch.position; at < keys; at++, counts->tokens++) {
        order->input_ids[counts->tokens] = tokens.ids[at - stretch.position];
        order->positions[counts->tokens] = at;
        order->slot_mapping[counts->tokens] = cache_row(stretch.block_table + ahead, at);
        if (keys - at <= stretch.num_outputs)
            wanted[(*wanted_count)++] = counts->tokens;
    }
    int32_t used = ahead + (int32_t)ceil_div(keys, KV_BLOCK_SIZE);
    memcpy(order->block_table + counts->kv_blocks, stretch.block_table, (size_t)used * sizeof *stretch.block_table);
    counts->kv_blocks += used;
    counts->max_seq_len = (int32_t)max_i64(counts->max_seq_len, keys);
}
