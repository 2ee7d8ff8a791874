/* The parent and the lineage that a checkpoint records. Digests are checked with sha256sum. */
#include "tests/launch/support/audit_fixture.h"

SHELL_SUITE(lineage);

static json_t *manifest_of(const char *run, int step)
{
    return json_read_or_fail(pool_format(test_pool(), "%s/checkpoints/step-%08d/manifest.json", run, step));
}

static const char *digest_of(const char *command)
{
    return pool_strndup(test_pool(), shell_ok("%s | sha256sum", command).out, 64);
}

/* Returns each span as FIRST_STEP:RANKS, followed by r if it resumed, f if it forked, and m if the metrics changed. */
static const char *spans_of(const char *run, int step)
{
    const char *text = "";
    size_t index = 0;
    json_t *span = NULL;
    json_array_foreach (json_at(manifest_of(run, step), "lineage"), index, span)
        text = pool_format(test_pool(), "%s%s%lld:%lld%s%s%s", text, index ? " " : "", INTEGER_AT(span, "first_step"),
                           INTEGER_AT(span, "hardware.ranks"), json_is_true(json_at(span, "resumed")) ? "r" : "",
                           json_object_get(span, "forked") ? "f" : "",
                           json_object_get(span, "metrics_changed") ? "m" : "");
    return text;
}

Test(lineage, each_checkpoint_names_its_parent_across_resumes)
{
    const char *command = "minx-train recipe.yaml --set 'checkpoint={every: 2, keep: 9}'";
    shell_ok("mpirun -n 2 %s --stop-after 4 --set parallel.tensor=2 && %s", command, command);
    cr_expect(json_is_null(json_at(manifest_of("run", 2), "parent")));
    for (int step = 4; step <= 10; step += 2) {
        json_t *manifest = manifest_of("run", step);
        const char *path = pool_format(test_pool(), "checkpoints/step-%08d", step - 2);
        cr_expect_eq(INTEGER_AT(manifest, "parent.step"), step - 2);
        cr_expect_str_eq(TEXT_AT(manifest, "parent.path"), path);
        cr_expect_str_eq(TEXT_AT(manifest, "parent.fingerprint"), TEXT_AT(manifest_of("run", step - 2), "fingerprint"));
        cr_expect_str_eq(TEXT_AT(manifest, "parent.manifest_sha256"),
                         digest_of(pool_format(test_pool(), "cat run/%s/manifest.json", path)));
        cr_expect_str_eq(TEXT_AT(manifest, "metrics_sha256"),
                         digest_of(pool_format(test_pool(), "head -n %d run/metrics.jsonl", step)));
    }
    json_t *last = manifest_of("run", 10);
    cr_expect_str_eq(TEXT_AT(last, "self_sha256"),
                     digest_of("sed '/self_sha256/s/[0-9a-f]\\{64\\}/'$(printf %064d 0)/ run/*/*10/manifest.json"));
    /* The second stage has another micro-batch. */
    cr_expect_str_eq(spans_of("run", 10), "1:2 5:1r 7:1");
    cr_expect_eq(INTEGER_AT(last, "lineage.0.layout.tensor"), 2);
    cr_expect_str_eq(TEXT_AT(last, "lineage.1.numerics"), "exact");
    cr_expect(json_equal(json_at(last, "lineage.0.operator_versions"), json_at(last, "operator_versions")));
}

Test(lineage, a_fork_inherits_its_parents_and_a_stage_in_the_same_layout_adds_nothing)
{
    shell_ok("minx-train recipe.yaml --set output=parent --stop-after 3");
    shell_ok("minx-train recipe.yaml --fork parent --set seed=2 --set parallel.micro_batch=1");
    cr_expect_str_eq(spans_of("run", 10), "1:1 1:1f");
    json_t *first = manifest_of("run", 6);
    cr_expect_str_eq(TEXT_AT(first, "parent.path"), path_resolve(test_pool(), "parent/checkpoints/step-00000003"));
    cr_expect_str_eq(TEXT_AT(first, "parent.manifest_sha256"), digest_of("cat parent/checkpoints/*/manifest.json"));
}

Test(lineage, a_resume_cannot_hide_an_edited_metric)
{
    shell_ok("minx-train recipe.yaml --stop-after 3 && sed -i '2s/\"loss\": 5/\"loss\": 4/' run/metrics.jsonl");
    expect_exit(shell_run("minx-train recipe.yaml --stop-after 4"), 0, "run/metrics.jsonl has changed since step 3");
    shell_ok("minx-train recipe.yaml --stop-after 5");
    cr_expect_str_eq(spans_of("run", 5), "1:1 4:1rm 5:1r");
}

Test(lineage, the_oldest_of_too_many_spans_are_dropped)
{
    shell_ok("minx-train recipe.yaml --stop-after 3");
    json_t *manifest = manifest_of("run", 3);
    json_t *spans = json_at(manifest, "lineage");
    for (int i = 2; i <= 2000; i++)
        json_array_append_new(spans, json_pack("{s:i,s:b}", "first_step", i, i == 2 ? "forked" : "resumed", true));
    manifest_rewrite("run/checkpoints/step-00000003", manifest);
    shell_ok("minx-train recipe.yaml --stop-after 4");
    spans = json_at(manifest_of("run", 4), "lineage");
    cr_expect_eq(json_array_size(spans), 2000);
    cr_expect(INTEGER_AT(spans, "1.first_step") == 2 && INTEGER_AT(spans, "2.first_step") == 4);
    cr_expect_eq(INTEGER_AT(spans, "1.forgotten_from"), 3);
}
