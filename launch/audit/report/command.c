/* minx-audit report: draws a run as one HTML page. */
#include "launch/audit/commands.h"

#include "core/config/json.h"
#include "launch/audit/common/output.h"
#include "launch/audit/report/page.h"
#include "launch/common/output_file.h"

typedef struct {
    const char *run, *output;
} ReportSettings;

static json_t *report_json(const ReportSettings *settings, const Curves *curves, Text page)
{
    return json_pack("{s:o,s:o?,s:I,s:o?,s:I,s:o,s:o,s:I,s:s?}", "run", json_string_lossy(settings->run), "output",
                     settings->output ? json_string_lossy(settings->output) : NULL, "steps", (json_int_t)curves->steps,
                     "last_step", step_json(curves->last_step), "diverged_steps",
                     (json_int_t)curves->curves[CURVE_DIVERGED].count, "loss",
                     json_real_or_null(curves->curves[CURVE_LOSS].last), "val_loss",
                     json_real_or_null(curves->curves[CURVE_VALIDATION].last), "bytes", (json_int_t)page.size, "html",
                     settings->output ? NULL : page.bytes);
}

static bool report_on_rank_zero(const Session *session, const void *raw_settings, Error *error)
{
    const ReportSettings *settings = raw_settings;
    Pool *pool = session->pool;
    RunReader run;
    MetricsReader *metrics = POOL_NEW(pool, MetricsReader, 1);
    if (!run_reader_open_run(pool, settings->run, &run, error) ||
        !output_file_check(
            (OutputFile){
                .option = "--output", .path = settings->output, .kind = OUTPUT_REPORT, .input = run.metrics_path},
            error) ||
        !metrics_reader_open(pool, run.metrics_path, metrics, error))
        return false;
    const Curves *curves = curves_read(pool, metrics);
    Text page = report_page_render(pool, &run, curves);
    if (settings->output && !file_write_atomic(settings->output, page.bytes, page.size, error))
        return false;
    if (session->json)
        session_print_json(session, report_json(settings, curves, page));
    else if (settings->output)
        log_notice(session->log, "wrote %s, %s", settings->output, number_format_size(page.size).text);
    else
        session_print_lines(session, page);
    return true;
}

static bool report_run(const Session *session, const void *settings, Error *error)
{
    return run_on_rank_zero(session, settings, report_on_rank_zero, error);
}

static const Field options[] = {
    {FIELD("RUN", FIELD_STRING, offsetof(ReportSettings, run)), .required = true, .help = "a run's folder"},
    {FIELD("--output", FIELD_STRING, offsetof(ReportSettings, output)), .metavar = "FILE",
     .help = "write the page there (default: to standard output)"},
    {0},
};

const Program report_command = {
    .name = "report",
    .usage = "RUN [OPTION]...",
    .summary = "Draws a run as one self-contained HTML page.\n"
               "It has the loss, learning rate, gradient norm and throughput, with marks for curriculum stages and\n"
               "resumes, and the run's configuration and provenance.",
    .examples = "  minx-audit report runs/demo --output demo.html\n"
                "  minx-audit report runs/demo > demo.html\n",
    .options = options,
    .settings_size = sizeof(ReportSettings),
    .run = report_run,
};
