#include "launch/audit/report/chart.h"

#include <math.h>

#include "launch/audit/report/html.h"
#include "launch/audit/report/scale.h"

/* In percent of a chart's width: what the narrowest chart needs between two marks, and for a stage's number. */
#define MARK_ROOM 0.5
#define NUMBER_ROOM 7.0

enum { MAX_DOTS = 64 };

typedef struct {
    FILE *page;
    const Curves *curves;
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

static void extremes_widen(const Curve *curve, double *least, double *most)
{
    for (const CurveBin *bin = curve->bins; bin < curve->bins + CURVE_BINS; bin++) {
        *least = bin->count ? fmin(*least, bin->min) : *least;
        *most = bin->count ? fmax(*most, bin->max) : *most;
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

static void upright_write(const Chart *chart, const char *kind, double x, int top, const char *title)
{
    fprintf(chart->page, "<line class='%s' x1='%.2f%%' x2='%.2f%%' y1='%d%%' y2='100%%'><title>%s</title></line>\n",
            kind, x, x, top, title);
}

static void marks_write(const Chart *chart, ChartMarks marks)
{
    Pool pool = {0};
    double last[2] = {0.0, -INFINITY};
    double numbered = -INFINITY;
    for (const ChartMark *mark = marks.items; mark < marks.items + marks.count; mark++) {
        double x = fmax(0.0, x_of(chart, (double)mark->step));
        bool resumes = !mark->stage;
        if (x - last[resumes] >= MARK_ROOM) {
            upright_write(chart, resumes ? "resume" : "stage", x, 0, html_escape(&pool, mark->title));
            last[resumes] = x;
        }
        if (!resumes && x - numbered >= NUMBER_ROOM) {
            fprintf(chart->page, "<text x='%.2f%%' y='-7'>%d<title>%s</title></text>\n", x, mark->stage,
                    html_escape(&pool, mark->title));
            numbered = x;
        }
    }
    const CurveBin *diverged = chart->curves->curves[CURVE_DIVERGED].bins;
    for (const CurveBin *bin = diverged; bin < diverged + CURVE_BINS; bin++)
        if (bin->count)
            upright_write(chart, "diverged", x_of(chart, bin->step), 92,
                          pool_format(&pool, "%lld diverged", (long long)bin->count));
    pool_free(&pool);
}

/* The bins from `first` that have values without a break. */
static Range stretch_find(const Curve *curve, int64_t first)
{
    while (first < CURVE_BINS && !curve->bins[first].count)
        first++;
    Range stretch = {first};
    while (range_end(stretch) < CURVE_BINS && curve->bins[range_end(stretch)].count)
        stretch.count++;
    return stretch;
}

static void point_write(const Chart *chart, bool starts, double step, double value)
{
    fprintf(chart->page, "%c%.2f %.2f", starts ? 'M' : 'L', x_of(chart, step), y_of(chart, value));
}

static void band_write(const Chart *chart, const Curve *curve)
{
    fputs("<path class='band' d='", chart->page);
    for (Range part = stretch_find(curve, 0); part.count; part = stretch_find(curve, range_end(part))) {
        for (int64_t i = part.first; i < range_end(part); i++)
            point_write(chart, i == part.first, curve->bins[i].step, curve->bins[i].max);
        for (int64_t i = range_end(part) - 1; i >= part.first; i--)
            point_write(chart, false, curve->bins[i].step, curve->bins[i].min);
        fputc('Z', chart->page);
    }
    fputs("'/>\n", chart->page);
}

/* A line breaks where steps have no value, unless it is of the kind that only some steps have. */
static void line_write(const Chart *chart, const Curve *curve, const char *kind, bool is_sparse)
{
    fprintf(chart->page, "<path class='%s' d='", kind);
    bool begun = false;
    for (Range part = stretch_find(curve, 0); part.count; part = stretch_find(curve, range_end(part))) {
        for (int64_t i = part.first; i < range_end(part); i++)
            point_write(chart, i == part.first && !(is_sparse && begun), curve->bins[i].step, curve->bins[i].mean);
        begun = true;
    }
    fputs("'/>\n", chart->page);
}

/* For every point of a curve that has few, and otherwise for those that no line reaches. */
static void dots_write(const Chart *chart, const Curve *curve, const char *kind, bool is_sparse)
{
    for (Range part = stretch_find(curve, 0); part.count; part = stretch_find(curve, range_end(part))) {
        bool shown = is_sparse ? curve->count <= MAX_DOTS : part.count == 1;
        for (const CurveBin *bin = curve->bins + part.first; shown && bin < curve->bins + range_end(part); bin++)
            fprintf(chart->page,
                    "<circle class='%s' cx='%.2f%%' cy='%.2f%%' r='3'><title>step %.0f: %s</title></circle>\n", kind,
                    x_of(chart, bin->step), y_of(chart, bin->mean), bin->step, number_as_brief(bin->mean, 5).text);
    }
}

void chart_write(FILE *page, const ChartSpec *spec, const Curves *curves, ChartMarks marks)
{
    const Curve *curve = &curves->curves[spec->curve];
    const Curve *validation = &curves->curves[CURVE_VALIDATION];
    double least = INFINITY, most = -INFINITY;
    extremes_widen(curve, &least, &most);
    if (spec->with_validation)
        extremes_widen(validation, &least, &most);
    if (least > most) {
        fprintf(page, "<figure id='%s'><figcaption>%s</figcaption><p>No step has a value.</p></figure>\n", spec->id,
                spec->title);
        return;
    }
    Chart chart = {.page = page,
                   .curves = curves,
                   .steps = scale_of_steps(curves->first_step, curves->last_step),
                   .values = scale_of_values(spec->from_zero ? fmin(0.0, least) : least, most, !spec->from_zero)};
    fprintf(page, "<figure id='%s'><figcaption>%s <span>by step%s</span></figcaption>\n", spec->id, spec->title,
            chart.values.logarithmic ? ", logarithmic" : "");
    fprintf(page, "<div class='plot'><svg role='img' aria-label='%s by step, from %s to %s'>\n", spec->title,
            number_as_brief(least, 4).text, number_as_brief(most, 4).text);
    axes_write(&chart);
    marks_write(&chart, marks);
    fputs("<svg viewBox='0 0 100 100' preserveAspectRatio='none'>\n", page);
    if (curves->steps_per_bin > 1)
        band_write(&chart, curve);
    line_write(&chart, curve, "main", false);
    if (spec->with_validation)
        line_write(&chart, validation, "validation", true);
    fputs("</svg>\n", page);
    dots_write(&chart, curve, "main", false);
    if (spec->with_validation)
        dots_write(&chart, validation, "validation", true);
    fputs("</svg></div></figure>\n", page);
}
