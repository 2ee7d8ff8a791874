/* Writes the report's tables. */
#include "launch/audit/report/tables.h"
#include "launch/audit/run_reader/lineage.h"

#include "core/config/json.h"
#include "launch/audit/report/html.h"
#include "launch/audit/report/scale.h"
#include "launch/common/phrases.h"

/* A longer table shows only its latest rows. */
enum { MAX_ROWS = 200 };

typedef struct {
    Pool *pool;
    FILE *page;
} TableWriter;

#define ROW(...) ((const char *const[]){__VA_ARGS__, NULL})

static void row_write(TableWriter writer, const char *tag, const char *const *cells)
{
    fputs("<tr>", writer.page);
    for (; *cells; cells++)
        fprintf(writer.page, "<%s>%s</%s>", tag, html_escape(writer.pool, *cells), tag);
    fputs("</tr>\n", writer.page);
}

static void table_begin(TableWriter writer, const char *title, int64_t omitted_rows, const char *const *headings)
{
    fprintf(writer.page, "<h2>%s</h2>\n", title);
    if (omitted_rows > 0)
        fprintf(writer.page, "<p>%s earlier rows are left out.</p>\n", number_format_count(omitted_rows).text);
    fputs("<div class='scroll'><table>\n", writer.page);
    row_write(writer, "th", headings);
}

static void table_end(TableWriter writer)
{
    fputs("</table></div>\n", writer.page);
}

static const char *plain_text(Pool *pool, const json_t *value)
{
    if (json_is_string(value))
        return json_string_value(value);
    return value ? json_format(pool, value, JSON_ENCODE_ANY) : "";
}

static const char *mixture_text(Pool *pool, const CurriculumStage *stage, StringList sources)
{
    const char *text = "";
    for (int i = 0; i < sources.count; i++)
        if (stage->mixture[i] > 0.0)
            text = pool_format(pool, "%s%s%s %.3g%%", text, text[0] ? ", " : "", sources.items[i],
                               100.0 * 0x1p-32 * (double)mixture_share(stage->mixture, sources.count, i));
    return text;
}

static const char *lr_schedule_text(Pool *pool, const LrSchedule *schedule)
{
    const char *text = pool_format(pool, "%s", number_as_brief(schedule->peak, 6).text);
    if (schedule->decay != LR_DECAY_CONSTANT)
        text = pool_format(pool, "%s to %s, %s", text, number_as_brief(schedule->final, 6).text,
                           text_at(json_own(pool, fields_to_json(lr_schedule_fields, schedule)), "decay"));
    if (schedule->warmup_steps)
        text = pool_format(pool, "%s, warm-up %s", text, number_format_count(schedule->warmup_steps).text);
    if (schedule->reference_batch)
        text = pool_format(pool, "%s, for a batch of %s", text, number_format_count(schedule->reference_batch).text);
    return text;
}

static void stages_write(TableWriter writer, const Recipe *recipe)
{
    Pool *pool = writer.pool;
    table_begin(writer, "Stages", 0, ROW("", "Name", "Steps", "Batch", "Learning rate", "Mixture"));
    int64_t done = 0;
    for (int i = 0; i < recipe->curriculum.count; i++) {
        const CurriculumStage *stage = &recipe->curriculum.stages[i];
        row_write(writer, "td",
                  ROW(pool_format(pool, "%d", i + 1), stage->name,
                      pool_format(pool, "%s to %s", number_format_count(done + 1).text,
                                  number_format_count(done + stage->steps).text),
                      pool_format(pool, "%lld x %lld", (long long)stage->batch_size, (long long)stage->sequence_length),
                      lr_schedule_text(pool, &stage->lr_schedule), mixture_text(pool, stage, recipe->data.names)));
        done += stage->steps;
    }
    table_end(writer);
}

static const char *layout_cell(Pool *pool, const json_t *span)
{
    ParallelConfig parallel;
    return layout_at(span, &parallel) ? layout_text(pool, &parallel) : "";
}

static const char *hardware_cell(Pool *pool, const json_t *hardware)
{
    const char *gpu = text_at(hardware, "gpu");
    return pool_format(
        pool, "%lld x %s", (long long)count_at(hardware, "ranks"),
        gpu[0] ? gpu : pool_format(pool, "%s, %s", text_at(hardware, "processor"), text_at(hardware, "kernels")));
}

static const char *span_cause(const json_t *span, int64_t index, Range own_spans)
{
    if (index < own_spans.first)
        return "a parent run";
    if (json_object_get(span, "forked"))
        return "the fork";
    if (json_is_true(json_object_get(span, "resumed")))
        return "a resume";
    return index ? "a stage" : "the start";
}

static void lineage_write(TableWriter writer, const RunCheckpoint *latest)
{
    Pool *pool = writer.pool;
    Range own = lineage_own_spans(latest);
    int64_t count = range_end(own);
    if (!count)
        return;
    table_begin(writer, "Where it ran", count - MAX_ROWS, ROW("From step", "Begun by", "Numerics", "Ranks", "Layout"));
    for (int64_t i = max_i64(0, count - MAX_ROWS); i < count; i++) {
        const json_t *span = lineage_span(latest, i);
        const char *cause = span_cause(span, i, own);
        row_write(writer, "td",
                  ROW(number_format_count(count_at(span, "first_step")).text, cause, text_at(span, "numerics"),
                      hardware_cell(pool, json_object_get(span, "hardware")), layout_cell(pool, span)));
    }
    table_end(writer);
}

static void checkpoints_write(TableWriter writer, const RunReader *run)
{
    if (!run->count)
        return;
    table_begin(writer, "Checkpoints", run->count - MAX_ROWS, ROW("Step", "Fingerprint", "SHA-256 of the manifest"));
    for (int64_t i = max_i64(0, run->count - MAX_ROWS); i < run->count; i++) {
        const RunCheckpoint *checkpoint = &run->checkpoints[i];
        row_write(
            writer, "td",
            ROW(number_format_count(checkpoint->step).text, text_at(checkpoint->manifest, "fingerprint"),
                checkpoint->error ? checkpoint->error : manifest_file_digest(writer.pool, checkpoint->folder).hex));
    }
    table_end(writer);
}

/* Lets a narrow window break the key between its words. */
static void key_write(TableWriter writer, const char *key)
{
    for (const char *at = html_escape(writer.pool, key); *at; at++)
        fprintf(writer.page, *at == '.' || *at == '_' ? "%c<wbr>" : "%c", *at);
}

/* Writes one row for each leaf of a JSON value, under its dotted path. */
static void leaves_write(TableWriter writer, const char *path, json_t *value)
{
    const char *key = NULL;
    size_t index = 0;
    json_t *child = NULL;
    if (json_is_object(value)) {
        json_object_foreach (value, key, child)
            leaves_write(writer, pool_format(writer.pool, "%s%s%s", path, path[0] ? "." : "", key), child);
    } else if (json_is_object(json_array_get(value, 0))) {
        json_array_foreach (value, index, child)
            leaves_write(writer, pool_format(writer.pool, "%s[%zu]", path, index), child);
    } else if (value && !json_is_null(value) && !(json_is_array(value) && !json_array_size(value))) {
        fputs("<tr><th>", writer.page);
        key_write(writer, path);
        fprintf(writer.page, "</th><td>%s</td></tr>\n", html_escape(writer.pool, plain_text(writer.pool, value)));
    }
}

/* Some keys of a recipe, a manifest or a lock. If there is only one, its name is left off the paths. */
typedef struct {
    const char *title;
    bool folded;
    const char *keys[12];
} KeyGroup;

static void groups_write(TableWriter writer, const char *title, const KeyGroup *groups, json_t *document)
{
    fprintf(writer.page, "<h2>%s</h2>\n<div class='columns'>\n", title);
    for (const KeyGroup *group = groups; group->title; group++) {
        fprintf(writer.page, "<details%s><summary>%s</summary><table class='facts'>\n", group->folded ? "" : " open",
                group->title);
        for (const char *const *key = group->keys; *key; key++)
            leaves_write(writer, group->keys[1] ? *key : "", json_object_get(document, *key));
        fputs("</table></details>\n", writer.page);
    }
    fputs("</div>\n", writer.page);
}

static const KeyGroup recipe_groups[] = {
    {.title = "Model", .keys = {"model"}},
    {.title = "Training",
     .keys = {"output", "seed", "numerics", "optimizer", "parallel", "hardware", "checkpoint", "eval"}},
    {.title = "Data", .keys = {"tokenizer", "data"}},
    {.title = "Curriculum", .folded = true, .keys = {"curriculum"}},
    {0},
};

static const KeyGroup manifest_groups[] = {
    {.title = "Inputs", .keys = {"curriculum_hash", "tokenizer", "started_from", "forked_from", "data"}},
    {.title = "Machine and software", .keys = {"hardware", "layout", "environment"}},
    {.title = "Operator versions", .folded = true, .keys = {"operator_versions"}},
    {0},
};

static const KeyGroup lock_groups[] = {
    {.title = "Build", .keys = {"first_step", "source", "compiler", "starting_weights"}},
    {.title = "Libraries", .keys = {"libraries", "gpu_libraries"}},
    {0},
};

void report_tables_write(Pool *pool, FILE *page, const RunReader *run, const TrainJob *job)
{
    TableWriter writer = {pool, page};
    const RunCheckpoint *latest = run_reader_latest(run);
    if (job)
        stages_write(writer, &job->recipe);
    lineage_write(writer, latest);
    checkpoints_write(writer, run);
    if (job)
        groups_write(writer, "Configuration", recipe_groups,
                     json_own(pool, recipe_write(&job->recipe, job->model.config, NULL)));
    if (latest)
        groups_write(writer, "Provenance of the newest checkpoint", manifest_groups, latest->manifest);
    if (run->lock)
        groups_write(writer, "Lock", lock_groups, run->lock);
}
