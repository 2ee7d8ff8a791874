#include "launch/audit/report/replies.h"

#include <string.h>

#include "core/config/json.h"
#include "launch/audit/report/html.h"
#include "launch/audit/run_reader/json_values.h"
#include "launch/audit/run_reader/metrics_reader.h"
#include "models/training/rollout/replies.h"

static const char *ending_note(const json_t *reply)
{
    const char *reason = text_at(reply, "finish_reason");
    if (strcmp(reason, "length") == 0)
        return " <small>[cut off]</small>";
    return strcmp(reason, "error") == 0 ? " <small>[the logits were not finite]</small>" : "";
}

static void evaluation_write(FILE *page, const json_t *line, bool is_last)
{
    Pool pool = {0};
    fprintf(page, "<details%s><summary>Step %s</summary><table class='replies'>\n", is_last ? " open" : "",
            number_format_count(count_at(line, "step")).text);
    const json_t *replies = json_object_get(line, "replies");
    for (size_t i = 0; i < json_array_size(replies); i++) {
        const json_t *reply = json_array_get(replies, i);
        fprintf(page, "<tr><th>%s</th><td>%s%s</td></tr>\n", html_escape(&pool, reply_prompt_text(&pool, reply)),
                html_escape(&pool, text_at(reply, "reply")), ending_note(reply));
    }
    fputs("</table></details>\n", page);
    pool_free(&pool);
}

void report_replies_write(FILE *page, const char *metrics_path)
{
    Pool pool = {0};
    MetricsReader *metrics = POOL_NEW(&pool, MetricsReader, 1);
    json_t *pending = NULL; /* the latest line with replies, which is written once it is known whether more follow */
    int64_t last_step = 0;
    bool is_open = metrics_reader_open(&pool, metrics_path, metrics, &(Error){0});
    while (is_open && metrics_reader_seek(metrics, last_step + 1)) {
        last_step = metrics->step;
        if (!json_array_size(json_object_get(metrics->line, "replies")))
            continue;
        if (pending)
            evaluation_write(page, pending, false);
        else
            fputs("<h2>Replies</h2>\n", page);
        json_decref(pending);
        pending = json_incref(metrics->line);
    }
    if (pending)
        evaluation_write(page, pending, true);
    json_decref(pending);
    pool_free(&pool);
}
