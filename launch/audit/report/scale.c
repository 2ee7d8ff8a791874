/* Chooses the range and the ticks of an axis. */
#include "launch/audit/report/scale.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LOGARITHMIC_RATIO 4.0

/* Returns the smallest of 1, 2 and 5 times a power of ten that divides `span` into at most so many parts. */
static double spacing_find(double span, int parts)
{
    double power = pow(10.0, floor(log10(span / parts)));
    double needed = span / parts / power;
    static const double multiples[] = {1.0, 2.0, 5.0};
    for (int i = 0; i < COUNT_OF(multiples); i++)
        if (needed <= multiples[i])
            return power * multiples[i];
    return power * 10.0;
}

static void ticks_add(ChartScale *scale, double spacing)
{
    double first = ceil(scale->low / spacing - 1e-6);
    for (int i = 0; i < MAX_TICKS && (first + i) * spacing <= scale->high + 1e-6 * spacing; i++)
        scale->ticks[scale->tick_count++] = (first + i) * spacing + 0.0; /* which turns -0 into 0 */
}

static ChartScale scale_logarithmic(double min, double max)
{
    /* The ticks within each decade, for a scale that spans up to so many decades. */
    static const struct {
        double span, multiples[6];
    } ticks[] = {{1.5, {1, 2, 3, 5, 7}}, {4.0, {1, 3}}, {INFINITY, {1}}};
    ChartScale scale = {.low = min / 1.05, .high = max * 1.05, .logarithmic = true};
    double span = log10(scale.high) - log10(scale.low);
    int kind = 0;
    while (span > ticks[kind].span)
        kind++;
    for (int decade = (int)floor(log10(scale.low)); decade <= log10(scale.high); decade += 1 + (int)span / 7)
        for (const double *multiple = ticks[kind].multiples; *multiple > 0.0; multiple++) {
            double tick = *multiple * pow(10.0, decade);
            if (tick >= scale.low && tick <= scale.high)
                scale.ticks[scale.tick_count++] = tick;
        }
    return scale;
}

ChartScale scale_of_values(double min, double max, bool may_be_logarithmic)
{
    if (may_be_logarithmic && min > 1e-300 && max > LOGARITHMIC_RATIO * min)
        return scale_logarithmic(min, max);
    double span = fmax(max - min, 1e-3 * fmax(fabs(min), fabs(max)));
    double spacing = spacing_find(span > 1e-300 ? span : 1.0, 5);
    ChartScale scale = {floor(min / spacing) * spacing, ceil(max / spacing) * spacing};
    scale.high = fmax(scale.high, scale.low + spacing);
    ticks_add(&scale, spacing);
    return scale;
}

ChartScale scale_of_steps(int64_t first, int64_t last)
{
    ChartScale scale = {(double)(first - 1), (double)last};
    ticks_add(&scale, fmax(1.0, spacing_find(scale.high - scale.low, 5)));
    return scale;
}

double scale_position(const ChartScale *scale, double value)
{
    return scale->logarithmic ? (log(value) - log(scale->low)) / (log(scale->high) - log(scale->low))
                              : (value - scale->low) / (scale->high - scale->low);
}

NumberText number_as_brief(double value, int digits)
{
    static const char *const units[] = {"", "k", "M", "B", "T"};
    NumberText label;
    snprintf(label.text, sizeof label.text, "%.*e", digits - 1, value);
    value = strtod(label.text, NULL);
    int exponent = value == 0.0 || !isfinite(value) ? 0 : (int)strtol(strchr(label.text, 'e') + 1, NULL, 10);
    int unit = exponent < 3 ? 0 : exponent / 3;
    if (exponent < -2 || unit >= COUNT_OF(units))
        snprintf(label.text, sizeof label.text, "%.*ge%d", digits, value / pow(10.0, exponent), exponent);
    else
        snprintf(label.text, sizeof label.text, "%.*g%s", digits + 2, value / pow(1000.0, unit), units[unit]);
    return label;
}
