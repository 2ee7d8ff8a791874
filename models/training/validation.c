#include "models/training/validation.h"

#include <math.h>

typedef struct {
    double sum;
    int64_t targets;
} Tally;

typedef struct {
    Learner *learner;
    Error *error;
    int64_t *ends;  /* of each source's rows, among those of all */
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
    Learner *learner = validation->learner;
    const Batch *batch = NULL;
    if (!feed_held_out(learner->feed, windows, count, &batch, validation->error))
        return false;
    int64_t targets = batch_count_targets(batch);
    *tally =
        (Tally){targets ? (double)targets * step_evaluate(&learner->state, &learner->executor, batch) : 0.0, targets};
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
        while (end < count && windows[end] < validation->ends[source])
            end++;
        Tally own = end - first == count ? whole : (Tally){0};
        if (end > first && end - first < count && !rows_evaluate(validation, windows + first, end - first, &own))
            return false;
        tally_add(&validation->tallies[source], own);
    }
    return true;
}

/* A source that the evenly spaced rows pass over is judged by its first row. */
static bool sources_conclude(Validation *validation, StepRecord *record)
{
    Learner *learner = validation->learner;
    Names names = learner->lesson.job->recipe.data.names;
    record->source_losses = learner->source_losses;
    for (int64_t i = 0, first = 0; i < names.count; first = validation->ends[i++]) {
        if (first == validation->ends[i])
            continue;
        if (!validation->tallies[i].targets && !rows_evaluate(validation, &first, 1, &validation->tallies[i]))
            return false;
        learner->source_losses[record->source_loss_count++] =
            (SourceLoss){names.items[i], tally_mean(validation->tallies[i])};
    }
    return true;
}

bool validation_run(Learner *learner, BatchShape shape, StepRecord *record, Error *error)
{
    const Recipe *recipe = &learner->lesson.job->recipe;
    Pool pool = {0};
    Validation validation = {
        .learner = learner,
        .error = error,
        .ends = POOL_NEW(&pool, int64_t, recipe->data.names.count),
        .tallies = POOL_NEW(&pool, Tally, recipe->data.names.count),
    };
    int64_t all = 0;
    for (int i = 0; i < recipe->data.names.count; i++)
        validation.ends[i] = all += held_out_windows(&recipe->data.sources[i], shape);
    int64_t count = recipe->evaluation.max_sequences ? min_i64(recipe->evaluation.max_sequences, all) : all;
    int64_t *windows = POOL_NEW(&pool, int64_t, shape.sequences);
    bool ok = true;
    for (int64_t first = 0; ok && first < count; first += shape.sequences) {
        Range rows = range_piece(count, first, shape.sequences);
        for (int64_t i = 0; i < rows.count; i++)
            windows[i] = range_share(all, count, first + i).first;
        ok = batch_evaluate(&validation, windows, rows.count);
    }
    record->validation_loss = tally_mean(validation.total);
    ok = ok && sources_conclude(&validation, record);
    pool_free(&pool);
    return ok;
}
