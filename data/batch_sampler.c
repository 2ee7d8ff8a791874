/* Maps a step and a row to a source, by the data mixture, and then to a window of it, by the epoch's shuffle. */
#include "data/batch_sampler.h"

#include <string.h>

#include "core/math/random.h"
#include "data/packing/packed_rows.h"

/* The rows in one epoch of a source. A window of a stream also needs the token after it, as its last target. */
static int64_t epoch_rows(const DataSource *source, RowShape shape)
{
    const PackedRows *packed = packed_rows_find(&source->train, shape);
    return packed ? packed->rows : (source->train.token_count - 1) / shape.sequence_length;
}

/* What a row adds to its source's position. Pairs and prompts count one each, so a change of length keeps the place. */
static int64_t position_stride(const DataSource *source, RowShape shape)
{
    return source_objective(source) == OBJECTIVE_SFT ? shape.sequence_length : 1;
}

static const char *record_noun(const DataSource *source)
{
    if (source_objective(source) != OBJECTIVE_SFT)
        return source_objective(source) == OBJECTIVE_DPO ? "pair" : "prompt, with max_tokens more,";
    return token_cache_has_conversations(source->train.token_cache) ? "conversation" : "document";
}

/* A source's size in what a mixture counts: tokens without padding, or else pairs or prompts. */
static int64_t source_size(const DataSource *source, RowShape shape)
{
    const PackedRows *packed = packed_rows_find(&source->train, shape);
    if (!packed)
        return source->train.token_count;
    return source_objective(source) == OBJECTIVE_SFT ? packed->tokens : packed->rows;
}

static bool short_source_report(Pool *pool, const CurriculumStage *stage, const DataSource *source, Error *error)
{
    const Node *node = node_get(stage->node, "sequence_length");
    const PackedRows *packed = packed_rows_find(&source->train, stage_row_shape(stage));
    if (packed && stage->encoder_length)
        return FAIL_NODE(node, error,
                         "is %lld and encoder_length %lld, but no record of the source '%s' fits both; %s keeps 99%%",
                         (long long)stage->sequence_length, (long long)stage->encoder_length, source->name,
                         packed_rows_suggestion(pool, packed));
    if (packed)
        return FAIL_NODE(node, error, "is %lld, but every %s of the source '%s' is longer; %s keeps 99%%",
                         (long long)stage->sequence_length, record_noun(source), source->name,
                         packed_rows_suggestion(pool, packed));
    return FAIL_NODE(node, error,
                     "is %lld, but the source '%s' has only %lld tokens to train on and needs one more than that; add "
                     "text or shorten the sequences",
                     (long long)stage->sequence_length, source->name, (long long)source->train.token_count);
}

static bool stage_resolve(Pool *pool, CurriculumStage *stage, const Dataset *dataset, Error *error)
{
    double *sizes = POOL_NEW(pool, double, dataset->names.count);
    int64_t row_count = 0;
    for (int i = 0; i < dataset->names.count; i++) {
        const DataSource *source = &dataset->sources[i];
        if (!stage_uses_source(stage, dataset, i))
            continue;
        if (epoch_rows(source, stage_row_shape(stage)) == 0)
            return short_source_report(pool, stage, source, error);
        sizes[i] = (double)source_size(source, stage_row_shape(stage));
        row_count += epoch_rows(source, stage_row_shape(stage));
    }
    if (!stage->mixture)
        stage->mixture = sizes;
    if (!stage->steps)
        stage->steps = (int64_t)ceil(stage->epochs * (double)row_count / (double)stage->batch_size);
    lr_schedule_resolve(&stage->lr_schedule, stage->steps);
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

/* Rows are interleaved as Bresenham draws a line on a grid: the first source takes its share of them, evenly spaced,
 * the second its share of what is left, and so on. */
typedef struct {
    const int64_t *shares;
    int64_t shares_left;
    int64_t rows_left;
} Interleaver;

static Interleaver interleaver_begin(const BatchSampler *sampler, int stage, int64_t rows)
{
    Interleaver interleaver = {sampler->shares + (int64_t)stage * sampler->dataset->names.count, 0, rows};
    for (int i = 0; i < sampler->dataset->names.count; i++)
        interleaver.shares_left += interleaver.shares[i];
    return interleaver;
}

/* Returns how many of the rows the next source takes. */
static int64_t interleaver_next(Interleaver *interleaver)
{
    int64_t share = *interleaver->shares++;
    int64_t total = interleaver->shares_left;
    ASSERT(share >= 0 && share <= total);
    if (!share)
        return 0;
    int64_t rows = (int64_t)(((__int128)interleaver->rows_left * share + total / 2) / total);
    interleaver->shares_left -= share;
    interleaver->rows_left -= rows;
    return rows;
}

/* Where a source stands once it has given `rows` rows to a curriculum stage. */
static SourcePosition position_advance(const BatchSampler *sampler, int stage, int source, int64_t rows)
{
    SourcePosition start = sampler->starts[stage * sampler->dataset->names.count + source];
    RowShape shape = stage_row_shape(&sampler->curriculum->stages[stage]);
    int64_t stride = position_stride(&sampler->dataset->sources[source], shape);
    int64_t row_count = epoch_rows(&sampler->dataset->sources[source], shape);
    int64_t window = min_i64(ceil_div(start.tokens, stride), row_count) + rows;
    return (SourcePosition){start.epoch + window / row_count, window % row_count * stride};
}

static void positions_after(const BatchSampler *sampler, CurriculumPosition at, SourcePosition *positions)
{
    int sources = sampler->dataset->names.count;
    Interleaver interleaver =
        interleaver_begin(sampler, at.stage, at.step * sampler->curriculum->stages[at.stage].batch_size);
    for (int source = 0; source < sources; source++) {
        int64_t rows = interleaver_next(&interleaver);
        positions[source] =
            rows ? position_advance(sampler, at.stage, source, rows) : sampler->starts[at.stage * sources + source];
    }
}

/* An SFT mixture is of tokens and padding is none, so packed records take more rows for the same share. */
static int64_t row_share(const CurriculumStage *stage, const Dataset *dataset, int source)
{
    int64_t share = mixture_share(stage->mixture, dataset->names.count, source);
    const PackedRows *packed = packed_rows_find(&dataset->sources[source].train, stage_row_shape(stage));
    return packed && share && stage->objective.kind == OBJECTIVE_SFT
               ? (int64_t)((__int128)share * packed->rows * packed->shape.sequence_length / packed->tokens)
               : share;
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
    bool has_documents =
        dataset->packing != PACKING_CONCAT || !dataset->loaded || stage->objective.kind != OBJECTIVE_SFT;
    for (const DataSource *source = dataset->sources; source < dataset->sources + dataset->names.count; source++)
        has_documents |= source_objective(source) == OBJECTIVE_SFT && source_has_conversations(source);
    if (stage->objective.kind != OBJECTIVE_SFT)
        return (BatchShape){.batch_size = stage_sequences(stage),
                            .sequence_length = stage->sequence_length,
                            .has_documents = true,
                            .is_weighted = true};
    return (BatchShape){.batch_size = stage->batch_size,
                        .sequence_length = stage->sequence_length,
                        .has_documents = has_documents,
                        .encoder = dataset->encoder,
                        .encoder_length = stage->encoder_length};
}

/* Fills `row` with the packed row `window`, or from a stream with that window after `shift` tokens. */
static bool row_fill(const Dataset *dataset, const Corpus *corpus, int64_t window, int64_t shift, Batch *batch,
                     int64_t row, Error *error)
{
    int64_t length = batch->shape.sequence_length;
    const PackedRows *packed = packed_rows_find(corpus, batch_row_shape(batch->shape));
    if (packed)
        return packed_rows_fill(packed, window, dataset->end_token, batch, row, error);
    Pool pool = {0};
    Range range = range_chunk(corpus->first_token + corpus->token_count, corpus->first_token + shift + window * length,
                              length + 1);
    int32_t *tokens = POOL_NEW(&pool, int32_t, range.count);
    bool *ends_document = dataset->packing == PACKING_DOCUMENTS ? POOL_NEW(&pool, bool, range.count) : NULL;
    bool ok = column_read(corpus->token_cache->tokens, range, tokens, error) &&
              (!ends_document || token_cache_mark_record_ends(corpus->token_cache, range, ends_document, error));
    batch_fill_row(
        batch, row,
        (TokenWindow){
            .tokens = tokens, .count = range.count, .pad_token = dataset->end_token, .ends_document = ends_document});
    if (dataset->vision)
        batch_fill_encoder_inputs(batch, row, (EncoderInputs){0});
    pool_free(&pool);
    return ok;
}

/* Returns the source of a curriculum stage's row `index`, and sets how many earlier rows that source has given. It is
 * the source that has one more row after this one than before it. */
static int row_source(const BatchSampler *sampler, int stage, int64_t index, int64_t *earlier_rows)
{
    Interleaver before = interleaver_begin(sampler, stage, index);
    Interleaver after = interleaver_begin(sampler, stage, index + 1);
    for (int source = 0;; source++) {
        *earlier_rows = interleaver_next(&before);
        if (interleaver_next(&after) != *earlier_rows)
            return source;
    }
}

/* Where one row of a step comes from. */
typedef struct {
    int source;
    int64_t window; /* its index among the source's rows */
    uint64_t epoch_key;
} RowDraw;

/* The shuffle is a keyed permutation of the epoch's rows. */
static RowDraw row_draw(const BatchSampler *sampler, CurriculumPosition at, int64_t row)
{
    const CurriculumStage *stage = &sampler->curriculum->stages[at.stage];
    RowShape shape = stage_row_shape(stage);
    int64_t earlier_rows = 0;
    RowDraw draw = {row_source(sampler, at.stage, (at.step - 1) * stage->batch_size + row, &earlier_rows)};
    const DataSource *source = &sampler->dataset->sources[draw.source];
    SourcePosition position = position_advance(sampler, at.stage, draw.source, earlier_rows);
    draw.epoch_key = random_bits(random_key(random_key(sampler->seed, "data"), source->name), (uint64_t)position.epoch);
    uint64_t index = (uint64_t)(position.tokens / position_stride(source, shape));
    draw.window =
        (int64_t)random_permute(random_key(draw.epoch_key, "order"), (uint64_t)epoch_rows(source, shape), index);
    return draw;
}

/* Each epoch shifts its windows by up to the tokens that no whole window would cover. */
static int64_t epoch_shift(const DataSource *source, RowShape shape, uint64_t epoch_key)
{
    int64_t uncovered = max_i64(1, source->train.token_count - epoch_rows(source, shape) * shape.sequence_length);
    return (int64_t)(random_key(epoch_key, "shift") % (uint64_t)uncovered);
}

bool batch_sampler_fill(const BatchSampler *sampler, int64_t step, Batch *batch, Error *error)
{
    CurriculumPosition at = curriculum_locate(sampler->curriculum, step);
    ASSERT(sampler->curriculum->stages[at.stage].objective.kind == OBJECTIVE_SFT);
    batch->dropout_key = random_bits(random_key(sampler->seed, "dropout"), (uint64_t)step);
    for (int64_t row = 0; row < batch->rows.count; row++) {
        RowDraw draw = row_draw(sampler, at, batch->rows.first + row);
        const DataSource *source = &sampler->dataset->sources[draw.source];
        int64_t shift = epoch_shift(source, batch_row_shape(batch->shape), draw.epoch_key);
        batch->sources[row] = draw.source;
        if (!row_fill(sampler->dataset, &source->train, draw.window, shift, batch, row, error))
            return false;
    }
    return true;
}

bool batch_sampler_read_records(Pool *pool, const BatchSampler *sampler, int64_t step, RecordBatch *batch, Error *error)
{
    CurriculumPosition at = curriculum_locate(sampler->curriculum, step);
    const CurriculumStage *stage = &sampler->curriculum->stages[at.stage];
    *batch = record_batch_create(pool, stage->objective.kind, stage->batch_size);
    for (int64_t i = 0; i < batch->count; i++) {
        RowDraw draw = row_draw(sampler, at, i);
        const PackedRows *packed =
            packed_rows_find(&sampler->dataset->sources[draw.source].train, stage_row_shape(stage));
        batch->sources[i] = draw.source;
        if (!record_batch_fill(pool, packed, draw.window, batch, i, error))
            return false;
    }
    return true;
}

bool batch_sampler_read(Pool *pool, const BatchSampler *sampler, int64_t step, Batch *batch, Error *error)
{
    const CurriculumStage *stage = curriculum_stage_at(sampler->curriculum, step);
    *batch = batch_create(pool, stage_batch_shape(stage, sampler->dataset));
    return batch_sampler_fill(sampler, step, batch, error);
}

int64_t source_validation_rows(const DataSource *source, BatchShape shape)
{
    if (source_objective(source) != OBJECTIVE_SFT)
        return 0;
    const PackedRows *packed = packed_rows_find(&source->validation, batch_row_shape(shape));
    return packed ? packed->rows : ceil_div(max_i64(0, source->validation.token_count - 1), shape.sequence_length);
}

int64_t dataset_validation_rows(const Dataset *dataset, BatchShape shape)
{
    int64_t row_count = 0;
    for (int i = 0; i < dataset->names.count; i++)
        row_count += source_validation_rows(&dataset->sources[i], shape);
    return row_count;
}

bool dataset_fill_validation_row(const Dataset *dataset, int64_t index, Batch *batch, int64_t row, Error *error)
{
    const DataSource *source = dataset->sources;
    while (index >= source_validation_rows(source, batch->shape)) {
        index -= source_validation_rows(source, batch->shape);
        source++;
    }
    batch->sources[row] = (int)(source - dataset->sources);
    return row_fill(dataset, &source->validation, index, 0, batch, row, error);
}

int64_t source_validation_records(const Dataset *dataset, const CurriculumStage *stage, int source)
{
    const PackedRows *packed = packed_rows_find(&dataset->sources[source].validation, stage_row_shape(stage));
    return packed && stage_validates_on_source(stage, dataset, source) ? packed->rows : 0;
}

int64_t dataset_validation_records(const Dataset *dataset, const CurriculumStage *stage)
{
    int64_t count = 0;
    for (int i = 0; i < dataset->names.count; i++)
        count += source_validation_records(dataset, stage, i);
    return count;
}

bool dataset_read_validation_records(Pool *pool, const Dataset *dataset, const CurriculumStage *stage,
                                     const int64_t *indices, int64_t count, RecordBatch *batch, Error *error)
{
    *batch = record_batch_create(pool, stage->objective.kind, count);
    for (int64_t i = 0; i < count; i++) {
        int source = 0;
        int64_t index = indices[i];
        for (; index >= source_validation_records(dataset, stage, source); source++)
            index -= source_validation_records(dataset, stage, source);
        const PackedRows *packed = packed_rows_find(&dataset->sources[source].validation, stage_row_shape(stage));
        batch->sources[i] = source;
        if (!record_batch_fill(pool, packed, index, batch, i, error))
            return false;
    }
    return true;
}
