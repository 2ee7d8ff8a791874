/* Runs eval_step over the validation rows. */
#include "models/training/validation.h"

#include <math.h>

#include "core/config/json.h"
#include "core/text.h"

typedef struct {
    double sum;
    int64_t tokens;
} LossSum;

typedef struct {
    TrainEngine *engine;
    Error *error;
    Range *rows;          /* [sources]: each source's rows; empty for a source that is skipped */
    LossSum *source_sums; /* [sources] */
    LossSum total;
} Validation;

static void loss_sum_add(LossSum *total, LossSum part)
{
    total->sum += part.sum;
    total->tokens += part.tokens;
}

static double loss_sum_mean(LossSum loss)
{
    return loss.tokens ? loss.sum / (double)loss.tokens : NAN;
}

static bool rows_evaluate(const Validation *validation, const int64_t *rows, int64_t count, LossSum *loss)
{
    TrainEngine *engine = validation->engine;
    const Batch *batch = NULL;
    if (!data_loader_read_validation(engine->data_loader, rows, count, &batch, validation->error))
        return false;
    *loss = (LossSum){.tokens = batch_count_trained_tokens(batch)};
    if (loss->tokens)
        loss->sum = (double)loss->tokens * eval_step(&engine->state, &engine->executor, batch);
    return true;
}

/* A batch has one loss, so where it mixes sources, each source's rows are run again alone. `rows` are ascending. */
static bool batch_evaluate(Validation *validation, const int64_t *rows, int64_t count)
{
    LossSum batch_loss;
    if (!rows_evaluate(validation, rows, count, &batch_loss))
        return false;
    loss_sum_add(&validation->total, batch_loss);
    int64_t first = 0;
    for (int source = 0; first < count; source++) {
        int64_t end = first;
        while (end < count && rows[end] < range_end(validation->rows[source]))
            end++;
        if (end == first)
            continue;
        LossSum source_loss = batch_loss;
        if (end - first < count && !rows_evaluate(validation, rows + first, end - first, &source_loss))
            return false;
        loss_sum_add(&validation->source_sums[source], source_loss);
        first = end;
    }
    return true;
}

/* A source that the evenly spaced rows have missed gets the loss of its first row. */
static bool source_losses_report(Validation *validation, StepMetrics *metrics)
{
    TrainEngine *engine = validation->engine;
    StringList names = engine->context.job->recipe.data.names;
    metrics->source_losses = engine->source_losses;
    for (int i = 0; i < names.count; i++) {
        if (!validation->rows[i].count)
            continue;
        LossSum *loss = &validation->source_sums[i];
        if (!loss->tokens && !rows_evaluate(validation, &validation->rows[i].first, 1, loss))
            return false;
        engine->source_losses[metrics->source_loss_count++] = (SourceLoss){names.items[i], loss_sum_mean(*loss)};
    }
    return true;
}

ValidationSample validation_sample_create(Pool *pool, const TrainEngine *engine, const int64_t *sizes)
{
    const Recipe *recipe = &engine->context.job->recipe;
    ValidationSample sample = {.sources = POOL_NEW(pool, Range, recipe->data.names.count)};
    int64_t first = 0;
    for (int i = 0; i < recipe->data.names.count; i++) {
        bool is_skipped = engine->skips_validation && engine->skips_validation[i];
        sample.sources[i] = (Range){first, is_skipped ? 0 : sizes[i]};
        sample.available += sample.sources[i].count;
        first += sizes[i];
    }
    int64_t limit = recipe->validation.max_sequences;
    sample.count = limit ? min_i64(limit, sample.available) : sample.available;
    return sample;
}

void validation_sample_list(const ValidationSample *sample, Range part, int64_t *numbers)
{
    for (int64_t i = 0; i < part.count; i++) {
        int64_t index = range_split(sample->available, sample->count, part.first + i).first;
        const Range *source = sample->sources;
        for (; index >= source->count; source++)
            index -= source->count;
        numbers[i] = source->first + index;
    }
}

bool validation_run(TrainEngine *engine, BatchShape shape, StepMetrics *metrics, Error *error)
{
    const Dataset *data = &engine->context.job->recipe.data;
    Pool pool = {0};
    int64_t *sizes = POOL_NEW(&pool, int64_t, data->names.count);
    for (int i = 0; i < data->names.count; i++)
        sizes[i] = source_validation_rows(&data->sources[i], shape);
    ValidationSample sample = validation_sample_create(&pool, engine, sizes);
    Validation validation = {
        .engine = engine,
        .error = error,
        .rows = sample.sources,
        .source_sums = POOL_NEW(&pool, LossSum, data->names.count),
    };
    int64_t *batch_rows = POOL_NEW(&pool, int64_t, shape.batch_size);
    bool ok = true;
    for (int64_t first = 0; ok && first < sample.count; first += shape.batch_size) {
        Range batch = range_chunk(sample.count, first, shape.batch_size);
        validation_sample_list(&sample, batch, batch_rows);
        ok = batch_evaluate(&validation, batch_rows, batch.count);
    }
    metrics->evaluated = sample.count > 0;
    metrics->validation_loss = loss_sum_mean(validation.total);
    ok = ok && source_losses_report(&validation, metrics);
    pool_free(&pool);
    return ok;
}

static bool has_validation_tokens(const json_t *source)
{
    return json_integer_value(json_object_get(source, "validation_tokens")) > 0;
}

Digest validation_digest(const json_t *data)
{
    Pool pool = {0};
    json_t *held_out = json_own(&pool, json_object());
    const char *name = NULL;
    json_t *source = NULL;
    json_object_foreach (json_object_get(data, "sources"), name, source) {
        if (!has_validation_tokens(source))
            continue;
        json_t *identity =
            json_pack("[O?,O?]", json_object_get(source, "validation_sha256"), json_object_get(source, "overlong"));
        json_object_set_new(held_out, name, identity);
    }
    Text text = text_of(json_format(&pool, held_out, JSON_COMPACT | JSON_SORT_KEYS));
    Digest digest = sha256_of(text.bytes, text.size);
    pool_free(&pool);
    return digest;
}

json_t *validation_describe(ValidationConfig config, const json_t *data)
{
    json_t *sources = json_object();
    const char *name = NULL;
    json_t *source = NULL;
    json_object_foreach (json_object_get(data, "sources"), name, source)
        if (has_validation_tokens(source))
            json_object_set(sources, name, json_object_get(source, "validation_tokens"));
    return json_pack("{s:I,s:I,s:s,s:o}", "every", (json_int_t)config.every, "max_sequences",
                     (json_int_t)config.max_sequences, "sha256", validation_digest(data).hex, "sources", sources);
}
