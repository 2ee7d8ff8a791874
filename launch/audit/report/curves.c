/* Bins the metrics as they are read. When the bins run out, neighbours are merged. */
#include "launch/audit/report/curves.h"

#include <math.h>

#include "core/config/json.h"
#include "launch/audit/run_reader/run_reader.h"

/* Only an edited file holds larger values, and the span of an axis must not overflow. */
#define MAX_VALUE 1e300

static CurveBin bins_merge(CurveBin a, CurveBin b)
{
    if (!a.count || !b.count)
        return a.count ? a : b;
    double weight = (double)b.count / (double)(a.count + b.count);
    return (CurveBin){.count = a.count + b.count,
                      .step = a.step + weight * (b.step - a.step),
                      .mean = a.mean + weight * (b.mean - a.mean),
                      .min = fmin(a.min, b.min),
                      .max = fmax(a.max, b.max)};
}

static void bins_merge_pairs(Curve *curve)
{
    for (int i = 0; i < CURVE_BINS; i++)
        curve->bins[i] = i < CURVE_BINS / 2 ? bins_merge(curve->bins[2 * i], curve->bins[2 * i + 1]) : (CurveBin){0};
    curve->steps_per_bin *= 2;
}

static void value_add(Curve *curve, int64_t step, double value)
{
    if (!curve->count)
        curve->first_step = step;
    while ((step - curve->first_step) / curve->steps_per_bin >= CURVE_BINS)
        bins_merge_pairs(curve);
    CurveBin *bin = &curve->bins[(step - curve->first_step) / curve->steps_per_bin];
    *bin = bins_merge(*bin, (CurveBin){.count = 1, .step = (double)step, .mean = value, .min = value, .max = value});
    curve->last_step = step;
    curve->last = value;
    curve->count++;
}

static void line_add(Curves *curves, int64_t step, const json_t *line)
{
    double tokens = number_at(line, "tokens");
    double seconds = number_at(line, "seconds");
    double mfu = number_at(line, "mfu");
    const double values[CURVE_COUNT] = {
        [CURVE_NONE] = NAN,
        [CURVE_LOSS] = number_at(line, "loss"),
        /* GRPO's is only minus its reward. */
        [CURVE_VALIDATION] = json_object_get(line, "val_reward") ? NAN : number_at(line, "val_loss"),
        [CURVE_REWARD] = number_at(line, "reward"),
        [CURVE_VALIDATION_REWARD] = number_at(line, "val_reward"),
        [CURVE_MARGIN] = number_at(line, "margin"),
        [CURVE_VALIDATION_MARGIN] = number_at(line, "val_margin"),
        [CURVE_ACCURACY] = number_at(line, "accuracy"),
        [CURVE_VALIDATION_ACCURACY] = number_at(line, "val_accuracy"),
        [CURVE_LR] = number_at(line, "lr"),
        [CURVE_GRAD_NORM] = number_at(line, "grad_norm"),
        [CURVE_THROUGHPUT] = tokens / seconds,
        [CURVE_MFU] = 100.0 * mfu,
        [CURVE_DIVERGED] = json_object_get(line, "diverged") ? 1.0 : NAN,
    };
    if (!curves->steps)
        curves->first_step = step;
    curves->steps++;
    curves->last_step = step;
    curves->tokens += fmax(0.0, tokens);
    curves->seconds += fmax(0.0, seconds);
    if (mfu >= 0.0 && seconds > 0.0) {
        curves->mfu_seconds += seconds;
        curves->seconds_at_peak += mfu * seconds;
    }
    for (int kind = 0; kind < CURVE_COUNT; kind++)
        if (fabs(values[kind]) < MAX_VALUE)
            value_add(&curves->curves[kind], step, values[kind]);
}

Curves *curves_read(Pool *pool, MetricsReader *metrics)
{
    Curves *curves = POOL_NEW(pool, Curves, 1);
    for (Curve *curve = curves->curves; curve < curves->curves + CURVE_COUNT; curve++) {
        curve->steps_per_bin = 1;
        curve->last = NAN;
    }
    while (metrics_reader_next(metrics)) {
        if (!metrics->line || metrics->step <= curves->last_step) {
            curves->unread_lines++;
            continue;
        }
        line_add(curves, metrics->step, metrics->line);
        if (!curves->first_diverged && json_object_get(metrics->line, "diverged"))
            curves->first_diverged = json_own(pool, json_incref(metrics->line));
    }
    return curves;
}
