#include "data/batch_sampler.h"

#include <string.h>

#include "core/math/random.h"
#include "data/packing/packed_rows.h"

/* A window also needs the token after it, as its last target. */
static int64_t window_count(const DataSource *source, RowShape shape)
{
    const PackedRows *pack = packed_rows_find(&source->train, shape);
    return pack ? pack->rows : (source->train.token_count - 1) / shape.sequence_length;
}

static bool shortness_report(Pool *pool, const CurriculumStage *stage, const DataSource *source, Error *error)
{
    const Node *node = node_get(stage->node, "sequence_length");
    const PackedRows *pack = packed_rows_find(&source->train, stage_row_shape(stage));
    if (pack && stage->encoder_length)
        return FAIL_NODE(node, error,
                         "is %lld and encoder_length %lld, but no record of the source '%s' fits both; %s keeps 99%%",
                         (long long)stage->sequence_length, (long long)stage->encoder_length, source->name,
                         packed_rows_suggestion(pool, pack));
    if (pack)
        return FAIL_NODE(node, error, "is %lld, but every %s of the source '%s' is longer; %s keeps 99%%",
                         (long long)stage->sequence_length,
                         token_cache_has_conversations(source->train.token_cache) ? "conversation" : "document",
                         source->name, packed_rows_suggestion(pool, pack));
    return FAIL_NODE(node, error,
                     "is %lld, but the source '%s' has only %lld tokens to train on and needs one more than that; add "
                     "text or shorten the sequences",
                     (long long)stage->sequence_length, source->name, (long long)source->train.token_count);
}

static bool stage_resolve(Pool *pool, CurriculumStage *stage, const Dataset *dataset, Error *error)
{
    bool by_size = !stage->mixture;
    if (by_size)
        stage->mixture = POOL_NEW(pool, double, dataset->names.count);
    int64_t windows = 0;
    for (int i = 0; i < dataset->names.count; i++) {
        const DataSource *source = &dataset->sources[i];
        const PackedRows *pack = packed_rows_find(&source->train, stage_row_shape(stage));
        if (!by_size && stage->mixture[i] == 0.0)
            continue;
        if (window_count(source, stage_row_shape(stage)) == 0)
            return shortness_report(pool, stage, source, error);
        if (by_size)
            stage->mixture[i] = (double)(pack ? pack->tokens : source->train.token_count);
        windows += window_count(source, stage_row_shape(stage));
    }
    if (!stage->steps)
        stage->steps = (int64_t)ceil(stage->epochs * (double)windows / (double)stage->batch_size);
    return true;
}

bool curriculum_resolve(Pool *pool, Curriculum *curriculum, const Dataset *dataset, Error *error)
{
    for (int i = 0; i < curriculum->count; i++)
        if (!stage_resolve(pool, &curriculum->stages[i], dataset, error))
            return false;
    return true;
}

int64_t mixture_share(const double *mixture, int source_count, int source)
{
    double total = 0.0;
    for (int i = 0; i < source_count; i++)
        total += mixture[i];
    return mixture[source] > 0.0 ? max_i64(1, llrint(mixture[source] / total * 0x1p32)) : 0;
}

/* Rows are dealt as a line is drawn on a grid: the first source takes its share of them, evenly spaced, the second its
 * share of what is left, and so on. */
typedef struct {
    const int64_t *shares;
    int64_t shares_left;
    int64_t rows_left;
} Deal;

static Deal deal_begin(const BatchSampler *sampler, int stage, int64_t rows)
{
    Deal deal = {sampler->shares + (int64_t)stage * sampler->dataset->names.count, 0, rows};
    for (int i = 0; i < sampler->dataset->names.count; i++)
        deal.shares_left += deal.shares[i];
    return deal;
}

/* The rows that the next source takes. */
static int64_t deal_next(Deal *deal)
{
    int64_t share = *deal->shares++;
    ASSERT(share >= 0 && share <= deal->shares_left);
    int64_t rows =
        share ? (int64_t)(((__int128)deal->rows_left * share + deal->shares_left / 2) / deal->shares_left) : 0;
    deal->shares_left -= share;
    deal->rows_left -= rows;
    return rows;
}

static SourcePosition position_advance(const BatchSampler *sampler, int stage, int source, int64_t rows)
{
    SourcePosition start = sampler->starts[stage * sampler->dataset->names.count + source];
    int64_t length = sampler->curriculum->stages[stage].sequence_length;
    int64_t windows =
        window_count(&sampler->dataset->sources[source], stage_row_shape(&sampler->curriculum->stages[stage]));
    int64_t window = min_i64(ceil_div(start.tokens, length), windows) + rows;
    return (SourcePosition){start.epoch + window / windows, window % windows * length};
}

static void positions_after(const BatchSampler *sampler, CurriculumPosition place, SourcePosition *positions)
{
    int sources = sampler->dataset->names.count;
    Deal deal = deal_begin(sampler, place.stage, place.step * sampler->curriculum->stages[place.stage].batch_size);
    for (int source = 0; source < sources; source++) {
        int64_t rows = deal_next(&deal);
        positions[source] = rows ? position_advance(sampler, place.stage, source, rows)
                                 : sampler->starts[place.stage * sources + source];
    }
}

/* Padding is no token, so whole records take more rows for the same share. */
static int64_t row_share(const CurriculumStage *stage, const Dataset *dataset, int source)
{
    int64_t share = mixture_share(stage->mixture, dataset->names.count, source);
    const PackedRows *pack = packed_rows_find(&dataset->sources[source].train, stage_row_shape(stage));
    return pack && share ? (int64_t)((__int128)share * pack->rows * pack->shape.sequence_length / pack->tokens) : share;
}

BatchSampler batch_sampler_create(Pool *pool, const Dataset *dataset, const Curriculum *curriculum, uint64_t seed,
                                  const SourcePosition *origin)
{
    int64_t sources = dataset->names.count;
    BatchSampler sampler = {.dataset = dataset,
                            .curriculum = curriculum,
                            .seed = seed,
                            .starts = POOL_NEW(pool, SourcePosition, (curriculum->count + 1) * sources),
                            .shares = POOL_NEW(pool, int64_t, curriculum->count * sources)};
    if (origin)
        memcpy(sampler.starts, origin, (size_t)sources * sizeof *origin);
    for (int stage = 0; stage < curriculum->count; stage++) {
        for (int source = 0; source < sources; source++)
            sampler.shares[stage * sources + source] = row_share(&curriculum->stages[stage], dataset, source);
        positions_after(&sampler, (CurriculumPosition){stage, curriculum->stages[stage].steps},
                        sampler.starts + (stage + 1) * sources);
    }
    return sampler;
}

void batch_sampler_positions(const BatchSampler *sampler, int64_t step, SourcePosition *positions)
{
    positions_after(sampler, step ? curriculum_locate(sampler->curriculum, step) : (CurriculumPosition){0, 0},
                    positions);
}

BatchShape stage_batch_shape(const CurriculumStage *stage, const Dataset *dataset)
{
    return (BatchShape){.batch_size = stage->batch_size,
                        .sequence_length = stage->sequence_length,
                        .has_documents = dataset->packing != PACKING_CONCAT || dataset_has_conversations(dataset),
                        .encoder = dataset->encoder,
                        .encoder_length = stage->encoder_length};
}

/* From whole records it takes the row `window`, and from a stream that window after `shift` tokens. */
static bool row_fill(const Dataset *dataset, const Corpus *corpus, int64_t window, int64_t shift, Batch *batch,
                     int64_t row, Error *error)
{
    int64_t length = batch->shape.sequence_length;
    const PackedRows *pack = packed_rows_find(corpus, batch_row_shape(batch->shape));
    if (pack)
        return packed_rows_fill(pack, window, dataset->end_token, batch, row, error);
    Pool pool = {0};
    Range range = range_chunk(corpus->first_token + corpus->token_count, corpus->first_token + shift + window * length,
                              length + 1);
    int32_t *tokens = POOL_NEW(&pool, int32_t, range.count);
    bool *is_last = dataset->packing == PACKING_DOCUMENTS ? POOL_NEW(&pool, bool, range.count) : NULL;
    bool ok = column_read(corpus->token_cache->tokens, range, tokens, error) &&
              (!is_last || token_cache_mark_record_ends(corpus->token_cache, range, is_last, error));
    batch_fill_row(
        batch, row,
        (TokenWindow){
            .tokens = tokens, .count = range.count, .pad_token = dataset->end_token, .ends_document = is_last});
    if (dataset->vision)
        batch_fill_encoder_inputs(batch, row, (EncoderInputs){0});
    pool_free(&pool);
    return ok;
}

/* Each epoch also shifts its windows by up to the tokens that no whole window would cover. */
static bool row_draw(const BatchSampler *sampler, SourcePosition position, Batch *batch, int64_t row, Error *error)
{
    const DataSource *source = &sampler->dataset->sources[batch->sources[row]];
    int64_t length = batch->shape.sequence_length;
    uint64_t key = random_bits(random_key(random_key(sampler->seed, "data"), source->name), (uint64_t)position.epoch);
    int64_t windows = window_count(source, batch_row_shape(batch->shape));
    uint64_t shift = random_key(key, "shift") % (uint64_t)max_i64(1, source->train.token_count - windows * length);
    uint64_t window = random_permute(random_key(key, "order"), (uint64_t)windows, (uint64_t)(position.tokens / length));
    return row_fill(sampler->dataset, &source->train, (int64_t)window, (int64_t)shift, batch, row, error);
}

bool batch_sampler_fill(const BatchSampler *sampler, int64_t step, Range rows, Batch *batch, Error *error)
{
    CurriculumPosition place = curriculum_locate(sampler->curriculum, step);
    batch->dropout_key = random_bits(random_key(sampler->seed, "dropout"), (uint64_t)step);
    for (int64_t row = rows.first; row < range_end(rows); row++) {
        /* A row belongs to the source that has one more after it than before it. */
        int64_t earlier = (place.step - 1) * batch->shape.batch_size + row;
        Deal before = deal_begin(sampler, place.stage, earlier);
        Deal after = deal_begin(sampler, place.stage, earlier + 1);
        int source = 0;
        int64_t taken = deal_next(&before);
        for (; taken == deal_next(&after); source++)
            taken = deal_next(&before);

        batch->sources[row] = source;
        if (!row_draw(sampler, position_advance(sampler, place.stage, source, taken), batch, row, error))
            return false;
    }
    return true;
}

int64_t source_validation_rows(const DataSource *source, BatchShape shape)
{
    const PackedRows *pack = packed_rows_find(&source->validation, batch_row_shape(shape));
    return pack ? pack->rows : ceil_div(max_i64(0, source->validation.token_count - 1), shape.sequence_length);
}

int64_t dataset_validation_rows(const Dataset *dataset, BatchShape shape)
{
    int64_t windows = 0;
    for (int i = 0; i < dataset->names.count; i++)
        windows += source_validation_rows(&dataset->sources[i], shape);
    return windows;
}

bool dataset_fill_validation_row(const Dataset *dataset, int64_t window, Batch *batch, int64_t row, Error *error)
{
    const DataSource *source = dataset->sources;
    for (; window >= source_validation_rows(source, batch->shape); source++)
        window -= source_validation_rows(source, batch->shape);
    batch->sources[row] = (int)(source - dataset->sources);
    return row_fill(dataset, &source->validation, window, 0, batch, row, error);
}
