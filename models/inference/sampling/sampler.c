#include "models/inference/sampling/sampler.h"

#include <string.h>

#include "core/math/random.h"

/* The table of adjustments has room for so many in each row, or for one whole vocabulary if that is more. A pass that
 * has more takes a launch for each tableful. */
enum { ADJUSTMENTS_FOR_A_ROW = 512 };

struct TokenSampler {
    Pool *pool;
    Backend *backend;
    SampleArgs room; /* the device's tensors, at their largest */

    /* On the host. */
    SampleSettings *settings;
    int32_t *masks;
    LogitAdjustment **tables; /* for each launch of a pass, taken when first needed */
    int32_t *places;          /* of each id: 0, or while a row is added, one more than the place of its adjustment */
    TokenLogprob *tokens, *top;

    /* Of this pass. */
    Tensor logits;
    int64_t rows, launched_rows, mask_count, launched_masks;
    int64_t table, table_used;
    bool wants_top;
};

static SampleArgs room_take(Arena *arena, const Model *model, int64_t rows)
{
    int64_t vocabulary = model->vocab_size;
    int64_t adjustments = max_i64(vocabulary, rows * min_i64(vocabulary, ADJUSTMENTS_FOR_A_ROW));
    SampleArgs room = {.logits = tensor_shape(DTYPE_F32, rows, vocabulary), .leaves = model->leaves};
    room.tokens = arena_alloc_tensor(arena, tensor_shape(DTYPE_I32, rows, TOKEN_LOGPROB_WORDS));
    room.top_logprobs =
        arena_alloc_tensor(arena, tensor_shape(DTYPE_I32, rows, (int64_t)MAX_TOP_LOGPROBS * TOKEN_LOGPROB_WORDS));
    room.settings = arena_alloc_tensor(arena, tensor_shape(DTYPE_I64, rows, SAMPLE_SETTINGS_INT64S));
    room.adjustments = arena_alloc_tensor(arena, tensor_shape(DTYPE_I32, adjustments, LOGIT_ADJUSTMENT_WORDS));
    room.masks = arena_alloc_tensor(arena, tensor_shape(DTYPE_I32, rows, ceil_div(vocabulary, MASK_WORD_BITS)));
    return room;
}

int64_t token_sampler_bytes(const Backend *backend, const Model *model, int64_t rows)
{
    Arena arena = arena_create_dry_run();
    SampleArgs room = room_take(&arena, model, rows);
    int64_t on_host = arena.peak - tensor_bytes(room.adjustments) + model->vocab_size * (int64_t)sizeof(int32_t);
    return arena.peak + (backend_is_gpu(backend) ? 0 : on_host);
}

bool token_sampler_open(Pool *pool, Backend *backend, const Model *model, int64_t rows, TokenSampler **sampler,
                        Error *error)
{
    Arena arena = arena_create_dry_run();
    room_take(&arena, model, rows);
    if (!backend_reserve(pool, backend, arena.peak, &arena, error))
        return false;
    SampleArgs room = room_take(&arena, model, rows);
    *sampler = POOL_NEW(pool, TokenSampler, 1);
    **sampler = (TokenSampler){
        .pool = pool,
        .backend = backend,
        .room = room,
        .settings = POOL_NEW(pool, SampleSettings, rows),
        .masks = POOL_NEW(pool, int32_t, tensor_numel(room.masks)),
        .tables = POOL_NEW(pool, LogitAdjustment *, rows + 1),
        .places = POOL_NEW(pool, int32_t, model->vocab_size),
        .tokens = POOL_NEW(pool, TokenLogprob, rows),
        .top = POOL_NEW(pool, TokenLogprob, rows * MAX_TOP_LOGPROBS),
    };
    return true;
}

void token_sampler_begin(TokenSampler *sampler, Tensor logits)
{
    ASSERT(logits.rows <= sampler->room.logits.rows && logits.columns == sampler->room.logits.columns);
    sampler->logits = logits;
    sampler->rows = sampler->launched_rows = 0;
    sampler->mask_count = sampler->launched_masks = 0;
    sampler->table = sampler->table_used = 0;
    sampler->wants_top = false;
}

int32_t *token_sampler_next_bitmask(TokenSampler *sampler)
{
    int64_t words = sampler->room.masks.columns;
    return memset(sampler->masks + sampler->mask_count * words, 0, (size_t)words * sizeof *sampler->masks);
}

/* The adjustments of the next launch. Where the host can write the device's memory they are built in place, so that a
 * memory budget covers them. */
static LogitAdjustment *table_of(TokenSampler *sampler)
{
    if (sampler->backend->host_memory)
        return sampler->room.adjustments.data;
    LogitAdjustment **table = &sampler->tables[sampler->table];
    *table = *table ? *table : POOL_NEW(sampler->pool, LogitAdjustment, sampler->room.adjustments.rows);
    return *table;
}

/* For the rows that have been added since the last launch. */
static void rows_launch(TokenSampler *sampler)
{
    Backend *backend = sampler->backend;
    Range rows = {sampler->launched_rows, sampler->rows - sampler->launched_rows};
    Range masks = {sampler->launched_masks, sampler->mask_count - sampler->launched_masks};
    SampleArgs args = sampler->room;
    args.tokens = tensor_slice_rows(args.tokens, rows);
    args.top_logprobs = tensor_slice_rows(args.top_logprobs, rows);
    args.logits = tensor_slice_rows(sampler->logits, rows);
    args.settings = tensor_slice_rows(args.settings, rows);
    backend_upload(backend, args.settings, sampler->settings + rows.first);
    backend_upload(backend, tensor_slice_rows(args.masks, masks), sampler->masks + masks.first * args.masks.columns);
    if (sampler->table_used && !backend->host_memory)
        backend_upload(backend, tensor_slice_rows(args.adjustments, (Range){0, sampler->table_used}),
                       table_of(sampler));
    kernel_sample(backend, &args);
    if (backend->host_memory)
        backend_synchronize(backend, STREAM_COMPUTE);
    sampler->launched_rows = sampler->rows;
    sampler->launched_masks = sampler->mask_count;
    sampler->table++;
    sampler->table_used = 0;
}

/* A row's adjustments, while they are gathered. */
typedef struct {
    LogitAdjustment *items;
    int32_t count;
    int64_t room;
    int32_t *places;
} Adjustments;

/* NULL if the id is new and there is no room for it. */
static LogitAdjustment *adjustment_of(Adjustments *adjustments, int32_t id)
{
    if (!adjustments->places[id]) {
        if (adjustments->count == adjustments->room)
            return NULL;
        adjustments->items[adjustments->count++] = (LogitAdjustment){.id = id, .count = NOT_SEEN};
        adjustments->places[id] = adjustments->count;
    }
    return &adjustments->items[adjustments->places[id] - 1];
}

static bool adjustments_bias(Adjustments *adjustments, int32_t id, float bias)
{
    LogitAdjustment *adjustment = adjustment_of(adjustments, id);
    if (adjustment)
        adjustment->bias += bias;
    return adjustment != NULL;
}

static int64_t sequence_bias_count(const SamplingParams *sampling)
{
    return sampling->processors ? sampling->processors->sequence_bias_count : 0;
}

static bool adjustments_gather(Adjustments *adjustments, const SamplerInput *query, bool penalises)
{
    const SamplingParams *sampling = query->params;
    for (int64_t i = 0; i < sampling->logit_bias_count; i++)
        if (!adjustments_bias(adjustments, sampling->logit_bias[i].id, sampling->logit_bias[i].bias))
            return false;
    for (int64_t i = 0; i < sequence_bias_count(sampling); i++) {
        SequenceBias entry = sampling->processors->sequence_biases[i];
        if (history_ends_with_prefix_of(query->history, entry.tokens) &&
            !adjustments_bias(adjustments, entry.tokens.ids[entry.tokens.count - 1], entry.bias))
            return false;
    }
    for (int64_t i = 0; penalises && i < query->history.count; i++) {
        LogitAdjustment *adjustment = adjustment_of(adjustments, query->history.ids[i]);
        if (!adjustment)
            return false;
        adjustment->count = (adjustment->count == NOT_SEEN ? 0 : adjustment->count) + (i >= query->prompt_length);
    }
    return true;
}

/* False if the rest of the table is too small, which a whole one never is. */
static bool adjustments_add(TokenSampler *sampler, const SamplerInput *query, SampleSettings *settings)
{
    bool penalises =
        settings->repetition_penalty != 1.0 || settings->frequency_penalty != 0.0 || settings->presence_penalty != 0.0;
    if (!penalises && !query->params->logit_bias_count && !sequence_bias_count(query->params))
        return true;
    Adjustments adjustments = {
        .items = table_of(sampler) + sampler->table_used,
        .room = sampler->room.adjustments.rows - sampler->table_used,
        .places = sampler->places,
    };
    bool fits = adjustments_gather(&adjustments, query, penalises);
    for (int32_t i = 0; i < adjustments.count; i++)
        sampler->places[adjustments.items[i].id] = 0;
    settings->first_adjustment = (int32_t)sampler->table_used;
    settings->adjustment_count = adjustments.count;
    sampler->table_used += fits ? adjustments.count : 0;
    return fits;
}

static SampleSettings draw_settings(const SamplerInput *query)
{
    const SamplingParams *sampling = query->params;
    uint64_t drawn = (uint64_t)(query->history.count - query->prompt_length);
    return (SampleSettings){
        .repetition_penalty = sampling->repetition_penalty > 0.0 ? sampling->repetition_penalty : 1.0,
        .frequency_penalty = sampling->frequency_penalty,
        .presence_penalty = sampling->presence_penalty,
        .temperature = sampling->temperature,
        .min_p = sampling->min_p,
        .top_k = sampling->top_k,
        .top_p = sampling->top_p,
        .uniform = random_uniform(random_key(sampling->seed, "sample"), drawn),
        .forced_token = NO_TOKEN,
    };
}

/* Narrows the query's mask by its logits processors, and gives whether it has a mask then. */
static bool mask_settle(TokenSampler *sampler, const SamplerInput *query)
{
    const LogitsProcessors *processors = query->params ? query->params->processors : NULL;
    if (!processors || !logits_processors_can_ban(processors))
        return query->has_bitmask;
    int64_t words = sampler->room.masks.columns;
    uint32_t *mask = (uint32_t *)sampler->masks + sampler->mask_count * words;
    if (!query->has_bitmask)
        memset(mask, UINT8_MAX, (size_t)words * sizeof *mask);
    logits_processors_mask(processors, (LogitsContext){query->history, query->prompt_length, query->is_last_token},
                           mask, words);
    return true;
}

void token_sampler_add(TokenSampler *sampler, SamplerInput query)
{
    ASSERT(sampler->rows < sampler->logits.rows && query.top_logprobs <= MAX_TOP_LOGPROBS);
    SampleSettings settings = query.params ? draw_settings(&query) : (SampleSettings){.forced_token = query.token};
    while (query.params && !adjustments_add(sampler, &query, &settings))
        rows_launch(sampler);
    settings.mask_row = mask_settle(sampler, &query) ? (int32_t)sampler->mask_count++ : NO_MASK;
    settings.wants_logprobs = query.logprobs;
    settings.top_logprobs = query.logprobs ? (int32_t)min_i64(query.top_logprobs, sampler->logits.columns) : 0;
    sampler->wants_top |= settings.top_logprobs > 0;
    sampler->settings[sampler->rows++] = settings;
}

void token_sampler_end(TokenSampler *sampler)
{
    ASSERT(sampler->rows == sampler->logits.rows);
    if (!sampler->rows)
        return;
    Range rows = {0, sampler->rows};
    rows_launch(sampler);
    backend_download(sampler->backend, sampler->tokens, tensor_slice_rows(sampler->room.tokens, rows));
    if (sampler->wants_top)
        backend_download(sampler->backend, sampler->top, tensor_slice_rows(sampler->room.top_logprobs, rows));
}

SamplerOutput token_sampler_result(const TokenSampler *sampler, int64_t row)
{
    SamplerOutput sample = {sampler->tokens[row]};
    sample.top_count = sample.token.id == NO_TOKEN ? 0 : sampler->settings[row].top_logprobs;
    memcpy(sample.top, sampler->top + row * MAX_TOP_LOGPROBS, (size_t)sample.top_count * sizeof *sample.top);
    return sample;
}
