/* Chooses the held-out records as validation.c chooses rows, and averages what the objective finds for each. */
#include "models/training/objectives/record_validation.h"

#include "models/training/validation.h"

typedef struct {
    RecordResult sum;
    int64_t records;
} ResultSum;

typedef struct {
    TrainEngine *engine;
    const CurriculumStage *stage;
    const RecordEvaluator *evaluator;
    ResultSum *source_sums; /* [sources] */
    ResultSum total;
} RecordValidation;

static void result_add(ResultSum *total, const RecordResult *result)
{
    total->sum.loss += result->loss;
    for (int i = 0; i < MAX_RECORD_SCALARS; i++)
        total->sum.scalars[i] += result->scalars[i];
    total->records++;
}

static bool records_evaluate(RecordValidation *validation, const int64_t *indices, int64_t count, Error *error)
{
    TrainEngine *engine = validation->engine;
    const Dataset *data = &engine->context.job->recipe.data;
    Pool pool = {0};
    RecordBatch records;
    RecordResult *results = POOL_NEW(&pool, RecordResult, count);
    bool was_read = dataset_read_validation_records(&pool, data, validation->stage, indices, count, &records, error);
    bool ok = world_all_ok(engine->context.world, was_read, error) &&
              validation->evaluator->evaluate(engine, validation->stage, &records, results, error);
    for (int64_t i = 0; ok && i < count; i++) {
        result_add(&validation->source_sums[records.sources[i]], &results[i]);
        result_add(&validation->total, &results[i]);
    }
    pool_free(&pool);
    return ok;
}

static void means_report(const RecordValidation *validation, StepMetrics *metrics)
{
    const ResultSum *total = &validation->total;
    const char *const *names = validation->evaluator->scalar_names;
    metrics->evaluated = true;
    metrics->validation_loss = total->sum.loss / (double)total->records;
    for (int i = 0; i < MAX_RECORD_SCALARS && names[i]; i++)
        step_metrics_add(metrics, names[i], total->sum.scalars[i] / (double)total->records);
}

/* A source that the evenly spaced records have missed gets the loss of its first. */
static bool source_losses_report(RecordValidation *validation, const ValidationSample *sample, StepMetrics *metrics,
                                 Error *error)
{
    TrainEngine *engine = validation->engine;
    StringList names = engine->context.job->recipe.data.names;
    metrics->source_losses = engine->source_losses;
    for (int i = 0; i < names.count; i++) {
        if (!sample->sources[i].count)
            continue;
        const ResultSum *source = &validation->source_sums[i];
        if (!source->records && !records_evaluate(validation, &sample->sources[i].first, 1, error))
            return false;
        engine->source_losses[metrics->source_loss_count++] =
            (SourceLoss){names.items[i], source->sum.loss / (double)source->records};
    }
    return true;
}

bool record_validation_run(TrainEngine *engine, const CurriculumStage *stage, const RecordEvaluator *evaluator,
                           StepMetrics *metrics, Error *error)
{
    const Dataset *data = &engine->context.job->recipe.data;
    Pool pool = {0};
    int64_t *sizes = POOL_NEW(&pool, int64_t, data->names.count);
    for (int i = 0; i < data->names.count; i++)
        sizes[i] = source_validation_records(data, stage, i);
    ValidationSample sample = validation_sample_create(&pool, engine, sizes);
    RecordValidation validation = {
        .engine = engine,
        .stage = stage,
        .evaluator = evaluator,
        .source_sums = POOL_NEW(&pool, ResultSum, data->names.count),
    };
    int64_t *indices = POOL_NEW(&pool, int64_t, evaluator->batch_size);
    bool ok = true;
    for (int64_t first = 0; ok && first < sample.count; first += evaluator->batch_size) {
        Range batch = range_chunk(sample.count, first, evaluator->batch_size);
        validation_sample_list(&sample, batch, indices);
        ok = records_evaluate(&validation, indices, batch.count, error);
    }
    if (ok && sample.count) {
        means_report(&validation, metrics);
        ok = source_losses_report(&validation, &sample, metrics, error);
    }
    pool_free(&pool);
    return ok;
}
