#include "launch/audit/report/tables.h"
#include "launch/audit/run_reader/lineage.h"

#include "core/config/json.h"
#include "launch/audit/report/html.h"
#include "launch/audit/report/scale.h"
#include "launch/common/phrases.h"

/* A longer history shows its newest rows. */
enum { MAX_ROWS = 200 };

typedef struct {
    Pool *pool;
    FILE *page;
} Sheet;

#define ROW(...) ((const char *const[]){__VA_ARGS__, NULL})

static void row_write(Sheet sheet, const char *tag, const char *const *cells)
{
    fputs("<tr>", sheet.page);
    for (; *cells; cells++)
        fprintf(sheet.page, "<%s>%s</%s>", tag, html_escape(sheet.pool, *cells), tag);
    fputs("</tr>\n", sheet.page);
}

static void table_begin(Sheet sheet, const char *title, int64_t left_out, const char *const *headings)
{
    fprintf(sheet.page, "<h2>%s</h2>\n", title);
    if (left_out > 0)
        fprintf(sheet.page, "<p>%s earlier rows are left out.</p>\n", number_format_count(left_out).text);
    fputs("<div class='scroll'><table>\n", sheet.page);
    row_write(sheet, "th", headings);
}

static void table_end(Sheet sheet)
{
    fputs("</table></div>\n", sheet.page);
}

static const char *plain_text(Pool *pool, const json_t *value)
{
    return json_is_string(value) ? json_string_value(value) : value ? json_format(pool, value, JSON_ENCODE_ANY) : "";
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

static const char *rate_text(Pool *pool, const LrSchedule *rate)
{
    const char *text = pool_format(pool, "%s", number_as_brief(rate->peak, 6).text);
    if (rate->decay != LR_DECAY_CONSTANT)
        text = pool_format(pool, "%s to %s, %s", text, number_as_brief(rate->final, 6).text,
                           text_at(json_own(pool, fields_to_json(lr_schedule_fields, rate)), "decay"));
    if (rate->warmup_steps)
        text = pool_format(pool, "%s, warm-up %s", text, number_format_count(rate->warmup_steps).text);
    if (rate->reference_batch)
        text = pool_format(pool, "%s, for a batch of %s", text, number_format_count(rate->reference_batch).text);
    return text;
}

static void stages_write(Sheet sheet, const Recipe *recipe)
{
    Pool *pool = sheet.pool;
    table_begin(sheet, "Stages", 0, ROW("", "Name", "Steps", "Batch", "Learning rate", "Mixture"));
    int64_t done = 0;
    for (int i = 0; i < recipe->curriculum.count; i++) {
        const CurriculumStage *stage = &recipe->curriculum.stages[i];
        row_write(sheet, "td",
                  ROW(pool_format(pool, "%d", i + 1), stage->name,
                      pool_format(pool, "%s to %s", number_format_count(done + 1).text,
                                  number_format_count(done + stage->steps).text),
                      pool_format(pool, "%lld x %lld", (long long)stage->batch_size, (long long)stage->sequence_length),
                      rate_text(pool, &stage->lr_schedule), mixture_text(pool, stage, recipe->data.names)));
        done += stage->steps;
    }
    table_end(sheet);
}

static const char *layout_brief(Pool *pool, const json_t *entry)
{
    ParallelConfig parallel;
    return layout_at(entry, &parallel) ? layout_text(pool, &parallel) : "";
}

static const char *hardware_brief(Pool *pool, const json_t *hardware)
{
    const char *gpu = text_at(hardware, "gpu");
    return pool_format(
        pool, "%lld x %s", (long long)count_at(hardware, "ranks"),
        gpu[0] ? gpu : pool_format(pool, "%s, %s", text_at(hardware, "processor"), text_at(hardware, "kernels")));
}

static void lineage_write(Sheet sheet, const RunCheckpoint *newest)
{
    Pool *pool = sheet.pool;
    Range own = lineage_own_spans(newest);
    int64_t count = range_end(own);
    if (!count)
        return;
    table_begin(sheet, "Where it ran", count - MAX_ROWS, ROW("From step", "Begun by", "Numerics", "Ranks", "Layout"));
    for (int64_t i = max_i64(0, count - MAX_ROWS); i < count; i++) {
        const json_t *entry = lineage_span(newest, i);
        const char *cause = i < own.first                                     ? "a parent run"
                            : json_object_get(entry, "forked")                ? "the fork"
                            : json_is_true(json_object_get(entry, "resumed")) ? "a resume"
                            : i                                               ? "a stage"
                                                                              : "the start";
        row_write(sheet, "td",
                  ROW(number_format_count(count_at(entry, "first_step")).text, cause, text_at(entry, "numerics"),
                      hardware_brief(pool, json_object_get(entry, "hardware")), layout_brief(pool, entry)));
    }
    table_end(sheet);
}

static void checkpoints_write(Sheet sheet, const RunReader *dossier)
{
    if (!dossier->count)
        return;
    table_begin(sheet, "Checkpoints", dossier->count - MAX_ROWS, ROW("Step", "Fingerprint", "SHA-256 of the manifest"));
    for (int64_t i = max_i64(0, dossier->count - MAX_ROWS); i < dossier->count; i++) {
        const RunCheckpoint *saved = &dossier->checkpoints[i];
        row_write(sheet, "td",
                  ROW(number_format_count(saved->step).text, text_at(saved->manifest, "fingerprint"),
                      saved->error ? saved->error : manifest_file_digest(sheet.pool, saved->folder).hex));
    }
    table_end(sheet);
}

/* A narrow window breaks it between words. */
static void key_write(Sheet sheet, const char *key)
{
    for (const char *at = html_escape(sheet.pool, key); *at; at++)
        fprintf(sheet.page, *at == '.' || *at == '_' ? "%c<wbr>" : "%c", *at);
}

static void facts_write(Sheet sheet, const char *path, json_t *value)
{
    const char *key = NULL;
    size_t index = 0;
    json_t *child = NULL;
    if (json_is_object(value)) {
        json_object_foreach (value, key, child)
            facts_write(sheet, pool_format(sheet.pool, "%s%s%s", path, path[0] ? "." : "", key), child);
    } else if (json_is_object(json_array_get(value, 0))) {
        json_array_foreach (value, index, child)
            facts_write(sheet, pool_format(sheet.pool, "%s[%zu]", path, index), child);
    } else if (value && !json_is_null(value) && !(json_is_array(value) && !json_array_size(value))) {
        fputs("<tr><th>", sheet.page);
        key_write(sheet, path);
        fprintf(sheet.page, "</th><td>%s</td></tr>\n", html_escape(sheet.pool, plain_text(sheet.pool, value)));
    }
}

/* A group of keys from a recipe or a manifest. A group of one has its keys without that one's name before them. */
typedef struct {
    const char *title;
    bool folded;
    const char *keys[12];
} Group;

static void groups_write(Sheet sheet, const char *title, const Group *groups, json_t *document)
{
    fprintf(sheet.page, "<h2>%s</h2>\n<div class='columns'>\n", title);
    for (const Group *group = groups; group->title; group++) {
        fprintf(sheet.page, "<details%s><summary>%s</summary><table class='facts'>\n", group->folded ? "" : " open",
                group->title);
        for (const char *const *key = group->keys; *key; key++)
            facts_write(sheet, group->keys[1] ? *key : "", json_object_get(document, *key));
        fputs("</table></details>\n", sheet.page);
    }
    fputs("</div>\n", sheet.page);
}

static const Group recipe_groups[] = {
    {.title = "Model", .keys = {"model"}},
    {.title = "Training",
     .keys = {"output", "seed", "numerics", "optimizer", "parallel", "hardware", "checkpoint", "eval"}},
    {.title = "Data", .keys = {"tokenizer", "data"}},
    {.title = "Curriculum", .folded = true, .keys = {"curriculum"}},
    {0},
};

static const Group manifest_groups[] = {
    {.title = "Inputs", .keys = {"curriculum_hash", "tokenizer", "started_from", "forked_from", "data"}},
    {.title = "Machine and software", .keys = {"hardware", "layout", "environment"}},
    {.title = "Operator versions", .folded = true, .keys = {"operator_versions"}},
    {0},
};

static const Group lock_groups[] = {
    {.title = "Build", .keys = {"first_step", "source", "compiler", "starting_weights"}},
    {.title = "Libraries", .keys = {"libraries", "gpu_libraries"}},
    {0},
};

void report_tables_write(Pool *pool, FILE *page, const RunReader *dossier, const TrainJob *job)
{
    Sheet sheet = {pool, page};
    const RunCheckpoint *newest = run_reader_latest(dossier);
    if (job)
        stages_write(sheet, &job->recipe);
    lineage_write(sheet, newest);
    checkpoints_write(sheet, dossier);
    if (job)
        groups_write(sheet, "Configuration", recipe_groups,
                     json_own(pool, recipe_write(&job->recipe, job->model.config, NULL)));
    if (newest)
        groups_write(sheet, "Provenance of the newest checkpoint", manifest_groups, newest->manifest);
    if (dossier->lock)
        groups_write(sheet, "Lock", lock_groups, dossier->lock);
}
