/* Writes a chart's axes, marks, band, lines and dots. */
#include "launch/audit/report/chart.h"

#include <math.h>

#include "launch/audit/report/html.h"
#include "launch/audit/report/scale.h"

/* The gaps that the narrowest chart needs between two marks, and between two stages' numbers, in percent of its
 * width. */
#define MIN_MARK_GAP 0.5
#define MIN_NUMBER_GAP 7.0

enum { MAX_DOTS = 64 };

typedef struct {
    FILE *page;
    const Curves *curves;
    ChartMarks marks;
    ChartScale steps, values;
} Chart;

static double x_of(const Chart *chart, double step)
{
    return 100.0 * scale_position(&chart->steps, step);
}

static double y_of(const Chart *chart, double value)
{
    return 100.0 - 100.0 * scale_position(&chart->values, value);
}

static void extremes_update(const Curve *curve, double *min, double *max)
{
    for (const CurveBin *bin = curve->bins; bin < curve->bins + CURVE_BINS; bin++) {
        *min = bin->count ? fmin(*min, bin->min) : *min;
        *max = bin->count ? fmax(*max, bin->max) : *max;
    }
}

static void axes_write(const Chart *chart)
{
    for (int i = 0; i < chart->values.tick_count; i++) {
        double y = y_of(chart, chart->values.ticks[i]);
        fprintf(chart->page, "<line class='grid' x2='100%%' y1='%.2f%%' y2='%.2f%%'/>", y, y);
        fprintf(chart->page, "<text x='-8' y='%.2f%%' dy='4' text-anchor='end'>%s</text>\n", y,
                number_as_brief(chart->values.ticks[i], 6).text);
    }
    for (int i = 0; i < chart->steps.tick_count; i++) {
        double x = x_of(chart, chart->steps.ticks[i]);
        fprintf(chart->page, "<line class='tick' x1='%.2f%%' x2='%.2f%%' y1='100%%' y2='102%%'/>", x, x);
        fprintf(chart->page, "<text x='%.2f%%' y='100%%' dy='19' text-anchor='middle'>%s</text>\n", x,
                number_as_brief(chart->steps.ticks[i], 12).text);
    }
}

static void vertical_line_write(const Chart *chart, const char *css_class, double x, int top, const char *title)
{
    fprintf(chart->page, "<line class='%s' x1='%.2f%%' x2='%.2f%%' y1='%d%%' y2='100%%'><title>%s</title></line>\n",
            css_class, x, x, top, title);
}

static void marks_write(const Chart *chart)
{
    Pool pool = {0};
    ChartMarks marks = chart->marks;
    double last_stage = 0.0;
    double last_resume = -INFINITY;
    double numbered = -INFINITY;
    for (const ChartMark *mark = marks.items; mark < marks.items + marks.count; mark++) {
        double x = fmax(0.0, x_of(chart, (double)mark->step));
        bool resumes = !mark->stage;
        double *last = resumes ? &last_resume : &last_stage;
        if (x - *last >= MIN_MARK_GAP) {
            vertical_line_write(chart, resumes ? "resume" : "stage", x, 0, html_escape(&pool, mark->title));
            *last = x;
        }
        if (!resumes && x - numbered >= MIN_NUMBER_GAP) {
            fprintf(chart->page, "<text x='%.2f%%' y='-7'>%d<title>%s</title></text>\n", x, mark->stage,
                    html_escape(&pool, mark->title));
            numbered = x;
        }
    }
    const CurveBin *diverged = chart->curves->curves[CURVE_DIVERGED].bins;
    for (const CurveBin *bin = diverged; bin < diverged + CURVE_BINS; bin++)
        if (bin->count && bin->step > chart->steps.low && bin->step <= chart->steps.high)
            vertical_line_write(chart, "diverged", x_of(chart, bin->step), 92,
                                pool_format(&pool, "%lld diverged", (long long)bin->count));
    pool_free(&pool);
}

/* Returns the next unbroken span of bins with values, from `first` on. */
static Range filled_bins_find(const Curve *curve, int64_t first)
{
    while (first < CURVE_BINS && !curve->bins[first].count)
        first++;
    Range span = {first};
    while (range_end(span) < CURVE_BINS && curve->bins[range_end(span)].count)
        span.count++;
    return span;
}

static void point_write(const Chart *chart, bool starts, double step, double value)
{
    fprintf(chart->page, "%c%.2f %.2f", starts ? 'M' : 'L', x_of(chart, step), y_of(chart, value));
}

static void band_write(const Chart *chart, const Curve *curve)
{
    fputs("<path class='band' d='", chart->page);
    for (Range part = filled_bins_find(curve, 0); part.count; part = filled_bins_find(curve, range_end(part))) {
        for (int64_t i = part.first; i < range_end(part); i++)
            point_write(chart, i == part.first, curve->bins[i].step, curve->bins[i].max);
        for (int64_t i = range_end(part) - 1; i >= part.first; i--)
            point_write(chart, false, curve->bins[i].step, curve->bins[i].min);
        fputc('Z', chart->page);
    }
    fputs("'/>\n", chart->page);
}

static bool objective_changes_between(const Chart *chart, double before, double after)
{
    for (const ChartMark *mark = chart->marks.items; mark < chart->marks.items + chart->marks.count; mark++)
        if (mark->changes_objective && before <= (double)mark->step && (double)mark->step < after)
            return true;
    return false;
}

/* A line breaks where steps have no value. One that `is_sparse`, like the validation loss, which only some steps have,
 * breaks where the objective changes instead. */
static void line_write(const Chart *chart, const Curve *curve, const char *css_class, bool is_sparse)
{
    fprintf(chart->page, "<path class='%s' d='", css_class);
    const CurveBin *previous = NULL;
    for (const CurveBin *bin = curve->bins; bin < curve->bins + CURVE_BINS; bin++) {
        if (!bin->count)
            continue;
        bool starts =
            !previous || (is_sparse ? objective_changes_between(chart, previous->step, bin->step) : previous + 1 < bin);
        point_write(chart, starts, bin->step, bin->mean);
        previous = bin;
    }
    fputs("'/>\n", chart->page);
}

/* Draws a dot for every point of a sparse curve that has few, and otherwise for the points that no line reaches. */
static void dots_write(const Chart *chart, const Curve *curve, const char *css_class, bool is_sparse)
{
    for (Range part = filled_bins_find(curve, 0); part.count; part = filled_bins_find(curve, range_end(part))) {
        bool shown = is_sparse ? curve->count <= MAX_DOTS : part.count == 1;
        for (const CurveBin *bin = curve->bins + part.first; shown && bin < curve->bins + range_end(part); bin++)
            fprintf(chart->page,
                    "<circle class='%s' cx='%.2f%%' cy='%.2f%%' r='3'><title>step %.0f: %s</title></circle>\n",
                    css_class, x_of(chart, bin->step), y_of(chart, bin->mean), bin->step,
                    number_as_brief(bin->mean, 5).text);
    }
}

Range chart_steps(const ChartSpec *spec, const Curves *curves)
{
    if (!spec->is_of_one_objective)
        return (Range){curves->first_step, curves->last_step - curves->first_step + 1};
    const Curve *curve = &curves->curves[spec->curve];
    const Curve *validation = &curves->curves[spec->validation];
    int64_t first = validation->count ? min_i64(curve->first_step, validation->first_step) : curve->first_step;
    return (Range){first, max_i64(curve->last_step, validation->last_step) - first + 1};
}

/* The legend says how many steps a point of the loss stands for. */
static const char *steps_caption(Pool *pool, const Curve *curve, const Curves *curves)
{
    if (curve->steps_per_bin == curves->curves[CURVE_LOSS].steps_per_bin)
        return "by step";
    if (curve->steps_per_bin == 1)
        return "at each step";
    return pool_format(pool, "in means of %s steps", number_format_count(curve->steps_per_bin).text);
}

void chart_write(FILE *page, const ChartSpec *spec, const Curves *curves, ChartMarks marks)
{
    const Curve *curve = &curves->curves[spec->curve];
    const Curve *validation = &curves->curves[spec->validation];
    double min = INFINITY, max = -INFINITY;
    extremes_update(curve, &min, &max);
    extremes_update(validation, &min, &max);
    if (min > max) {
        fprintf(page, "<figure id='%s'><figcaption>%s</figcaption><p>No step has a value.</p></figure>\n", spec->id,
                spec->title);
        return;
    }
    Pool pool = {0};
    Range steps = chart_steps(spec, curves);
    Chart chart = {.page = page,
                   .curves = curves,
                   .marks = marks,
                   .steps = scale_of_steps(steps.first, range_end(steps) - 1),
                   .values = scale_of_values(spec->from_zero ? fmin(0.0, min) : min, max, !spec->from_zero)};
    fprintf(page, "<figure id='%s'><figcaption>%s <span>%s%s</span></figcaption>\n", spec->id, spec->title,
            steps_caption(&pool, curve, curves), chart.values.logarithmic ? ", logarithmic" : "");
    pool_free(&pool);
    fprintf(page, "<div class='plot'><svg role='img' aria-label='%s by step, from %s to %s'>\n", spec->title,
            number_as_brief(min, 4).text, number_as_brief(max, 4).text);
    axes_write(&chart);
    marks_write(&chart);
    fputs("<svg viewBox='0 0 100 100' preserveAspectRatio='none'>\n", page);
    if (curve->steps_per_bin > 1)
        band_write(&chart, curve);
    line_write(&chart, curve, "main", false);
    if (spec->validation)
        line_write(&chart, validation, "validation", true);
    fputs("</svg>\n", page);
    dots_write(&chart, curve, "main", false);
    if (spec->validation)
        dots_write(&chart, validation, "validation", true);
    fputs("</svg></div></figure>\n", page);
}
