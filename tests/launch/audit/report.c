/* minx-audit report: the curves and marks in its charts, its size, and its escaping of users' text. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/math/rng.h"
#include "tests/launch/support/audit_fixture.h"

AUDIT_SUITE(audit_report);

static int count_in(const char *text, const char *fragment)
{
    int count = 0;
    for (const char *at = strstr(text, fragment); at; at = strstr(at + 1, fragment))
        count++;
    return count;
}

/* Returns the text between the first `start` and the next `end`. */
static const char *part_of(const char *text, const char *start, const char *end)
{
    const char *first = strstr(text, start);
    cr_assert_not_null(first, "there is no %s", start);
    first += strlen(start);
    return pool_strndup(test_pool(), first, (size_t)(strstr(first, end) - first));
}

static const char *chart_of(const char *page, const char *id)
{
    return part_of(page, pool_format(test_pool(), "<figure id='%s'>", id), "</figure>");
}

Test(audit_report, all_charts_have_marks_for_curriculum_stages_and_resumes)
{
    shell_ok(TRAIN "--set output=other --stop-after 3 && " TRAIN "--set output=other");
    const char *page = shell_ok("minx-audit report other").out;
    /* Of the 10 steps, the second stage begins after step 6, and the resume after step 3. */
    for (const char *const *id = (const char *[]){"loss", "rate", "gradient-norm", "speed", "mfu", NULL}; *id; id++) {
        EXPECT_CONTAINS(chart_of(page, *id), "class='stage' x1='60.00%'");
        EXPECT_CONTAINS(chart_of(page, *id), "class='resume' x1='30.00%'");
        cr_expect_eq(count_in(part_of(chart_of(page, *id), "<path class='main' d='", "'"), "L"), 9);
    }
    /* The learning rate warms up through 0.01 to 0.02, which is the top of its chart, and ends at 0.01. */
    EXPECT_CONTAINS(chart_of(page, "rate"), "d='M10.00 50.00L20.00 0.00L");
    EXPECT_CONTAINS(chart_of(page, "rate"), "L100.00 50.00'");
    cr_expect_eq(count_in(chart_of(page, "loss"), "<circle class='validation'"), 4);
    EXPECT_CONTAINS(page, TEXT_AT(run_metrics("other"), "9.fingerprint"));
    EXPECT_CONTAINS(page, "<th>optimizer.<wbr>weight_<wbr>decay</th><td>0.1</td>");
    EXPECT_CONTAINS(page, "-ffp-contract=off");
    cr_expect(!strstr(page, "<script") && !strstr(page, "href") && !strstr(page, "src=") && !strstr(page, "url("));

    json_t *result = audit_json(0, "report other --output page.html");
    cr_expect_str_eq(text_get("page.html").bytes, page);
    cr_expect(NUMBER_AT(result, "loss") == NUMBER_AT(run_metrics("other"), "9.loss"));
    cr_expect_str_eq(TEXT_AT(audit_json(0, "report other"), "html"), page);
}

Test(audit_report, users_text_is_escaped)
{
    text_put("odd.yaml", "model: {config: {model_type: gpt2, vocab_size: 257, n_embd: 8, n_layer: 1, n_head: 1}}\n"
                         "data: {sources: {'<i>&amp;': {path: text.txt}}}\n"
                         "curriculum:\n"
                         "- &one {name: \"</title><script>'\\\"\\e[2J\", steps: 1, sequence_length: 4, batch_size: 1, "
                         "learning_rate: 0.01}\n"
                         "- *one\n");
    shell_ok("minx-train odd.yaml --set 'output=<img src=x>'");
    line_edit("<img src=x>", 2, "diverged", json_string("<b>"));
    const char *page = shell_ok("minx-audit report '<img src=x>'").out;
    cr_expect(!strstr(page, "<script") && !strstr(page, "<img") && !strstr(page, "<i>") && !strstr(page, "<b>"));
    EXPECT_CONTAINS(page, "<h1>&lt;img src=x&gt;</h1>");
    EXPECT_CONTAINS(page, "&lt;/title&gt;&lt;script&gt;&#39;&quot;\xef\xbf\xbd[2J");
    EXPECT_CONTAINS(page, "&lt;i&gt;&amp;amp;");
    shell_ok("touch \"" STEP_4 "/$(printf '\\033')[2J\"");
    EXPECT_CONTAINS(shell_ok("minx-audit verify run").out, "/?[2J is not in the manifest");
}

Test(audit_report, a_long_run_gives_a_small_page_that_keeps_its_spike)
{
    FILE *file = fopen("run/metrics.jsonl", "w");
    for (int step = 1; step <= 200000; step++)
        fprintf(file, "{\"step\": %d, \"loss\": %d, \"grad_norm\": 1, \"lr\": 1, \"tokens\": 1, \"seconds\": 1}\n",
                step, step == 123457 ? 5 : 2);
    fclose(file);
    const char *page = shell_ok("minx-audit report run").out;
    cr_expect_lt(strlen(page), 128 * KIB);
    /* The spike, at step 123,457 of 200,000, is the one point at the top of the chart. */
    const char *band = part_of(chart_of(page, "loss"), "class='band' d='", "'");
    cr_expect_eq(count_in(band, " 0.00L"), 1);
    cr_expect_float_eq(strtod(strstr(band, " 0.00L") - strlen("61.73"), NULL), 61.73, 0.26);
}

Test(audit_report, a_short_stage_of_dpo_in_a_long_run_keeps_its_detail_and_its_own_validation_line)
{
    text_put("pairs.jsonl", "{\"prompt\": \"q\", \"chosen\": \"a\", \"rejected\": \"b\"}\n");
    text_put("short.txt", "The rain in the plain.");
    text_put("long.yaml",
             "output: long\n"
             "model: {config: {model_type: gpt2, vocab_size: 257, n_embd: 8, n_layer: 1, n_head: 1}}\n"
             "data: {sources: {text: {path: short.txt}, pairs: {path: pairs.jsonl}}}\n"
             "curriculum:\n"
             "  - {steps: 2000, sequence_length: 8, batch_size: 1, learning_rate: 0.1}\n"
             "  - {steps: 10, sequence_length: 8, batch_size: 1, learning_rate: 0.1, objective: {name: dpo}}\n");
    shell_ok("minx-train long.yaml --stop-after 1");
    FILE *file = fopen("long/metrics.jsonl", "w");
    for (int step = 1; step <= 2010; step++) {
        fprintf(file, "{\"step\": %d, \"loss\": 1%s", step,
                step % 1000 == 0 || step == 2010 ? ", \"val_loss\": 1" : "");
        if (step > 2000)
            fprintf(file, ", \"margin\": %d", step - 2000);
        fputs("}\n", file);
    }
    fclose(file);
    const char *page = shell_ok("minx-audit report long").out;
    const char *margin = chart_of(page, "margin");
    EXPECT_CONTAINS(margin, "at each step");
    EXPECT_CONTAINS(margin, "d='M10.00 90.00L20.00 80.00L");
    EXPECT_CONTAINS(margin, "<text x='0.00%' y='-7'>2<");
    const char *validation = part_of(chart_of(page, "loss"), "<path class='validation' d='", "'");
    cr_expect(count_in(validation, "M") == 2 && count_in(validation, "L") == 1, "%s", validation);
}

Test(audit_report, diverged_steps_and_nulls_break_the_line)
{
    line_edit("run", 5, "loss", json_null());
    line_edit("run", 5, "diverged", json_string("model.norm.weight"));
    for (int step = 1; step <= 10; step++)
        line_edit("run", step, "grad_norm", json_null());
    shell_ok("sed -i '9s/^/#/; s/$/\\r/; 1s/^/\\xef\\xbb\\xbf/' run/metrics.jsonl && rm run/recipe.resolved.yaml");
    const char *page = shell_ok("minx-audit report run").out;
    const char *line = part_of(chart_of(page, "loss"), "<path class='main' d='", "'");
    cr_expect(count_in(line, "M") == 3 && strncmp(line, "M10.00 ", 7) == 0, "%s", line);
    EXPECT_CONTAINS(chart_of(page, "loss"), "class='diverged' x1='50.00%'");
    EXPECT_CONTAINS(chart_of(page, "gradient-norm"), "No step has a value");
    EXPECT_CONTAINS(page, "The first was step 5, at model.norm.weight");
    EXPECT_CONTAINS(page, "1 line of the metrics");
    EXPECT_CONTAINS(page, "<h2>Stages</h2>");
    text_put("run/metrics.jsonl", "");
    cr_expect_eq(count_in(shell_ok("minx-audit report run").out, "No step has a value"), 4);
}

Test(audit_report, values_of_any_size_stay_within_their_chart)
{
    for (int64_t seed = 0; seed < 25; seed++) {
        Rng rng = rng_create("chart values", seed);
        double center = rng_one_in(&rng, 5) ? 0.0 : pow(10.0, rng_uniform(&rng, -40.0, 40.0));
        double spread = rng_one_in(&rng, 3) ? 0.0 : pow(10.0, rng_uniform(&rng, -17.0, 1.7));
        FILE *file = fopen("run/metrics.jsonl", "w");
        int64_t count = rng_integer(&rng, 1, 700);
        int64_t first = rng_integer(&rng, 1, 3000);
        for (int64_t step = first; step < first + count; step++)
            fprintf(file, "{\"step\": %lld, \"loss\": %.17e}\n", (long long)step,
                    center * exp(spread * rng_uniform(&rng, -1.0, 1.0)));
        fclose(file);
        const char *chart = chart_of(shell_ok("minx-audit report run").out, "loss");
        cr_expect_geq(count_in(chart, "class='grid'"), 2, "seed %lld", (long long)seed);
        for (char *at = (char *)part_of(chart, "<path class='main' d='", "'"); *at;) {
            double coordinate = strtod(at + 1, &at);
            cr_assert(coordinate >= 0.0 && coordinate <= 100.0, "seed %lld: %g", (long long)seed, coordinate);
        }
    }
}

Test(audit_report, bad_input_is_refused)
{
    expect_exit(shell_run("minx-audit report " STEP_4), 2, "give the folder of its run");
    expect_exit(shell_run("minx-audit report run --output run"), 2, "cannot be a file");
    expect_exit(shell_run("minx-audit report run --output nowhere/page.html"), 2, "nowhere is not a folder");
}
