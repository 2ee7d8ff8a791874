/* Lays out the report: the heading, key figures, warnings, legend, charts and tables. */
#include "launch/audit/report/page.h"
#include "launch/audit/run_reader/lineage.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/version.h"
#include "launch/audit/report/chart.h"
#include "launch/audit/report/html.h"
#include "launch/audit/report/replies.h"
#include "launch/audit/report/scale.h"
#include "launch/audit/report/style.h"
#include "launch/audit/report/tables.h"
#include "launch/audit/run_reader/recorded_job.h"
#include "launch/common/phrases.h"

typedef struct {
    Pool *pool;
    FILE *file;
    const RunReader *run;
    const Curves *curves;
    const TrainJob *job; /* NULL if no recipe can be read */
} Page;

static const char *unit_title(const Page *page)
{
    return page->job && vision_is_classifier(page->job->model.vision) ? "Images" : "Tokens";
}

static const char *speed_title(const Page *page)
{
    return pool_format(page->pool, "%s a second", unit_title(page));
}

static ChartMarks marks_find(const Page *page, Range steps)
{
    Pool *pool = page->pool;
    ChartMarks marks = {0};
    int64_t last_step = range_end(steps) - 1;
    const Curriculum *curriculum = page->job ? &page->job->recipe.curriculum : &(Curriculum){0};
    int64_t done = 0;
    for (int i = 0; curriculum->count > 1 && i < curriculum->count && done < last_step; i++) {
        const CurriculumStage *stage = &curriculum->stages[i];
        ChartMark mark = {done, pool_format(pool, "%s, from step %lld", stage->name, (long long)done + 1), i + 1};
        mark.changes_objective = i > 0 && stage->objective.kind != stage[-1].objective.kind;
        done += stage->steps;
        if (done >= steps.first)
            POOL_APPEND(pool, marks.items, marks.count, mark);
    }
    const RunCheckpoint *latest = run_reader_latest(page->run);
    Range own = lineage_own_spans(latest);
    for (int64_t i = own.first; i < range_end(own); i++) {
        const json_t *span = lineage_span(latest, i);
        int64_t step = count_at(span, "first_step") - 1;
        ChartMark mark = {step, pool_format(pool, "resumed after step %lld", (long long)step)};
        if (json_is_true(json_object_get(span, "resumed")) && step >= steps.first && step < last_step)
            POOL_APPEND(pool, marks.items, marks.count, mark);
    }
    return marks;
}

static void head_write(const Page *page)
{
    const char *path = path_resolve(page->pool, page->run->path);
    const char *name = html_escape(page->pool, strrchr(path, '/') ? strrchr(path, '/') + 1 : path);
    fprintf(page->file,
            "<!DOCTYPE html>\n<html lang='en'><head><meta charset='utf-8'>\n"
            "<meta name='viewport' content='width=device-width,initial-scale=1'>\n"
            "<meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
            "<title>%s: MINX run</title>\n<style>\n%s</style></head><body>\n<h1>%s</h1>\n"
            "<p>What the run recorded, drawn by MINX " MINX_VERSION ". <code>minx-audit verify</code> and "
            "<code>replay</code> check it.</p>\n",
            name, report_style, name);
}

static void figure_write(const Page *page, const char *name, const char *value)
{
    fprintf(page->file, "<div><dt>%s</dt><dd>%s</dd></div>\n", name, value);
}

static void measure_write(const Page *page, const char *name, double value)
{
    if (isfinite(value))
        figure_write(page, name, number_as_brief(value, 4).text);
}

static void figures_write(const Page *page)
{
    const Curves *curves = page->curves;
    int64_t planned = page->job ? curriculum_steps(&page->job->recipe.curriculum) : curves->last_step;
    fputs("<dl class='figures'>\n", page->file);
    figure_write(page,
                 planned == curves->last_step
                     ? "Steps"
                     : pool_format(page->pool, "Steps, of %s", number_format_count(planned).text),
                 number_format_count(curves->last_step).text);
    measure_write(page, "Last loss", curves->curves[CURVE_LOSS].last);
    measure_write(page, "Last validation", curves->curves[CURVE_VALIDATION].last);
    measure_write(page, "Last held-out reward", curves->curves[CURVE_VALIDATION_REWARD].last);
    measure_write(page, "Parameters", page->job ? (double)model_element_count(&page->job->model) : NAN);
    measure_write(page, unit_title(page), curves->tokens);
    measure_write(page, speed_title(page), curves->tokens / curves->seconds);
    measure_write(page, "MFU, in %", 100.0 * curves->seconds_at_peak / curves->mfu_seconds);
    figure_write(page, "Time in steps", number_format_duration(curves->seconds).text);
    fputs("</dl>\n", page->file);
}

static void warning_write(const Page *page, const char *text)
{
    fprintf(page->file, "<p class='warning'>%s</p>\n", html_escape(page->pool, text));
}

static void warnings_write(const Page *page)
{
    const Curves *curves = page->curves;
    int64_t diverged = curves->curves[CURVE_DIVERGED].count;
    if (diverged)
        warning_write(page,
                      pool_format(page->pool, "%s step%s diverged and changed nothing. The first was step %s, at %s.",
                                  number_format_count(diverged).text, plural(diverged),
                                  number_format_count(count_at(curves->first_diverged, "step")).text,
                                  text_at(curves->first_diverged, "diverged")));
    if (curves->unread_lines)
        warning_write(page, pool_format(page->pool, "Left out, as damaged or out of order: %s line%s of the metrics.",
                                        number_format_count(curves->unread_lines).text, plural(curves->unread_lines)));
}

/* The SVG paths of the legend's symbols. */
#define SYMBOL_LINE "M0 7H22"
#define SYMBOL_BAND "M0 2H22V12H0Z"
#define SYMBOL_MARK "M11 0V14"

static void legend_item_write(const Page *page, const char *css_class, const char *symbol, const char *label)
{
    fprintf(page->file, "<li><svg><path class='%s' d='%s'/></svg>%s</li>\n", css_class, symbol, label);
}

static void legend_write(const Page *page)
{
    const Curves *curves = page->curves;
    fputs("<ul class='legend'>\n", page->file);
    int64_t steps_per_bin = curves->curves[CURVE_LOSS].steps_per_bin;
    if (steps_per_bin > 1) {
        const char *mean = pool_format(page->pool, "mean of %s steps", number_format_count(steps_per_bin).text);
        legend_item_write(page, "main", SYMBOL_LINE, mean);
        legend_item_write(page, "band", SYMBOL_BAND, "their least to most");
    } else {
        legend_item_write(page, "main", SYMBOL_LINE, "each step");
    }
    if (curves->curves[CURVE_VALIDATION].count || curves->curves[CURVE_VALIDATION_REWARD].count)
        legend_item_write(page, "validation", SYMBOL_LINE, "validation");
    ChartMarks marks = marks_find(page, chart_steps(&(ChartSpec){0}, curves));
    if (marks.count && marks.items[0].stage)
        legend_item_write(page, "stage", SYMBOL_MARK, "stage, by number");
    if (marks.count && !marks.items[marks.count - 1].stage)
        legend_item_write(page, "resume", SYMBOL_MARK, "resume");
    if (curves->curves[CURVE_DIVERGED].count)
        legend_item_write(page, "diverged", SYMBOL_MARK, "diverged");
    fputs("</ul>\n", page->file);
}

static void charts_write(const Page *page)
{
    const ChartSpec charts[] = {
        {.id = "loss", .title = "Loss", .curve = CURVE_LOSS, .validation = CURVE_VALIDATION},
        {.id = "reward",
         .title = "Reward",
         .curve = CURVE_REWARD,
         .validation = CURVE_VALIDATION_REWARD,
         .from_zero = true,
         .is_optional = true,
         .is_of_one_objective = true},
        {.id = "margin",
         .title = "Reward margin of the chosen replies",
         .curve = CURVE_MARGIN,
         .validation = CURVE_VALIDATION_MARGIN,
         .from_zero = true,
         .is_optional = true,
         .is_of_one_objective = true},
        {.id = "accuracy",
         .title = "Share of pairs ranked right",
         .curve = CURVE_ACCURACY,
         .validation = CURVE_VALIDATION_ACCURACY,
         .from_zero = true,
         .is_optional = true,
         .is_of_one_objective = true},
        {.id = "rate", .title = "Learning rate", .curve = CURVE_LR, .from_zero = true},
        {"gradient-norm", "Gradient norm", CURVE_GRAD_NORM},
        {.id = "speed", .title = speed_title(page), .curve = CURVE_THROUGHPUT, .from_zero = true},
        {.id = "mfu",
         .title = "Model FLOPs utilisation (MFU), in %",
         .curve = CURVE_MFU,
         .from_zero = true,
         .is_optional = true},
    };
    fputs("<div class='columns'>\n", page->file);
    for (int i = 0; i < COUNT_OF(charts); i++)
        if (!charts[i].is_optional || page->curves->curves[charts[i].curve].count)
            chart_write(page->file, &charts[i], page->curves, marks_find(page, chart_steps(&charts[i], page->curves)));
    fputs("</div>\n", page->file);
}

Text report_page_render(Pool *pool, const RunReader *run, const Curves *curves)
{
    char *bytes = NULL;
    size_t size = 0;
    Page page = {.pool = pool, .file = open_memstream(&bytes, &size), .run = run, .curves = curves};
    ASSERT(page.file);
    TrainJob job;
    Error recipe_error = {0};
    const RunCheckpoint *latest = run_reader_latest(run);
    if (recorded_job_from_run(pool, run, &job, &recipe_error) ||
        (latest && recorded_job_from_checkpoint(pool, latest, &job, &(Error){0})))
        page.job = &job;
    head_write(&page);
    figures_write(&page);
    if (recipe_error.kind)
        warning_write(&page, recipe_error.message);
    warnings_write(&page);
    legend_write(&page);
    charts_write(&page);
    report_replies_write(page.file, run->metrics_path);
    report_tables_write(pool, page.file, run, page.job);
    fputs("</body></html>\n", page.file);
    ASSERT(fclose(page.file) == 0);
    pool_defer(pool, free, bytes);
    return (Text){bytes, (int64_t)size};
}
