#include "models/training/validation.h"

#include <math.h>

#include "core/config/json.h"
#include "core/text.h"

typedef struct {
    double sum;
    int64_t targets;
} Tally;

typedef struct {
    TrainEngine *learner;
    Error *error;
    Range *rows;    /* of each source, among those of all; empty for one that is left out */
    Tally *tallies; /* of each source */
    Tally total;
} Validation;

static void tally_add(Tally *tally, Tally part)
{
    tally->sum += part.sum;
    tally->targets += part.targets;
}

static double tally_mean(Tally tally)
{
    return tally.targets ? tally.sum / (double)tally.targets : NAN;
}

static bool rows_evaluate(const Validation *validation, const int64_t *windows, int64_t count, Tally *tally)
{
    TrainEngine *learner = validation->learner;
    const Batch *batch = NULL;
    if (!data_loader_read_validation(learner->data_loader, windows, count, &batch, validation->error))
        return false;
    int64_t targets = batch_count_trained_tokens(batch);
    *tally = (Tally){targets ? (double)targets * eval_step(&learner->state, &learner->executor, batch) : 0.0, targets};
    return true;
}

/* A batch has one loss, so where it mixes sources each one's rows are run again alone. */
static bool batch_evaluate(Validation *validation, const int64_t *windows, int64_t count)
{
    Tally whole;
    if (!rows_evaluate(validation, windows, count, &whole))
        return false;
    tally_add(&validation->total, whole);
    for (int64_t source = 0, first = 0, end = 0; first < count; source++, first = end) {
        while (end < count && windows[end] < range_end(validation->rows[source]))
            end++;
        Tally own = end - first == count ? whole : (Tally){0};
        if (end > first && end - first < count && !rows_evaluate(validation, windows + first, end - first, &own))
            return false;
        tally_add(&validation->tallies[source], own);
    }
    return true;
}

/* A source that the evenly spaced rows pass over is judged by its first row. */
static bool sources_conclude(Validation *validation, StepMetrics *record)
{
    TrainEngine *learner = validation->learner;
    StringList names = learner->context.job->recipe.data.names;
    record->source_losses = learner->source_losses;
    for (int i = 0; i < names.count; i++) {
        int64_t first = validation->rows[i].first;
        if (!validation->rows[i].count)
            continue;
        if (!validation->tallies[i].targets && !rows_evaluate(validation, &first, 1, &validation->tallies[i]))
            return false;
        learner->source_losses[record->source_loss_count++] =
            (SourceLoss){names.items[i], tally_mean(validation->tallies[i])};
    }
    return true;
}

/* Gives how many there are. */
static int64_t rows_list(const TrainEngine *learner, BatchShape shape, Range *rows)
{
    const Dataset *data = &learner->context.job->recipe.data;
    int64_t kept = 0;
    for (int64_t i = 0, first = 0; i < data->names.count; i++) {
        int64_t count = source_validation_rows(&data->sources[i], shape);
        bool is_left_out = learner->skips_validation && learner->skips_validation[i];
        rows[i] = (Range){first, is_left_out ? 0 : count};
        kept += rows[i].count;
        first += count;
    }
    return kept;
}

/* Of those that are not left out, the one with this index. */
static int64_t row_find(const Range *rows, int64_t index)
{
    for (; index >= rows->count; rows++)
        index -= rows->count;
    return rows->first + index;
}

bool validation_run(TrainEngine *learner, BatchShape shape, StepMetrics *record, Error *error)
{
    const Recipe *recipe = &learner->context.job->recipe;
    Pool pool = {0};
    Validation validation = {
        .learner = learner,
        .error = error,
        .rows = POOL_NEW(&pool, Range, recipe->data.names.count),
        .tallies = POOL_NEW(&pool, Tally, recipe->data.names.count),
    };
    int64_t all = rows_list(learner, shape, validation.rows);
    int64_t count = recipe->validation.max_sequences ? min_i64(recipe->validation.max_sequences, all) : all;
    int64_t *windows = POOL_NEW(&pool, int64_t, shape.batch_size);
    bool ok = true;
    for (int64_t first = 0; ok && first < count; first += shape.batch_size) {
        Range rows = range_chunk(count, first, shape.batch_size);
        for (int64_t i = 0; i < rows.count; i++)
            windows[i] = row_find(validation.rows, range_split(all, count, first + i).first);
        ok = batch_evaluate(&validation, windows, rows.count);
    }
    record->validation_loss = tally_mean(validation.total);
    record->evaluated = all > 0;
    ok = ok && sources_conclude(&validation, record);
    pool_free(&pool);
    return ok;
}

Digest validation_digest(const json_t *data)
{
    Pool pool = {0};
    json_t *held_out = json_own(&pool, json_object());
    const char *name = NULL;
    json_t *source = NULL;
    json_object_foreach (json_object_get(data, "sources"), name, source)
        if (json_integer_value(json_object_get(source, "validation_tokens")) > 0)
            json_object_set_new(held_out, name,
                                json_pack("[O?,O?]", json_object_get(source, "validation_sha256"),
                                          json_object_get(source, "overlong")));
    Text text = text_of(json_format(&pool, held_out, JSON_COMPACT | JSON_SORT_KEYS));
    Digest digest = sha256_of(text.bytes, text.size);
    pool_free(&pool);
    return digest;
}

json_t *validation_describe(ValidationConfig evaluation, const json_t *data)
{
    json_t *sources = json_object();
    const char *name = NULL;
    json_t *source = NULL;
    json_object_foreach (json_object_get(data, "sources"), name, source)
        if (json_integer_value(json_object_get(source, "validation_tokens")) > 0)
            json_object_set(sources, name, json_object_get(source, "validation_tokens"));
    return json_pack("{s:I,s:I,s:s,s:o}", "every", (json_int_t)evaluation.every, "max_sequences",
                     (json_int_t)evaluation.max_sequences, "sha256", validation_digest(data).hex, "sources", sources);
}
