/* Makes one random edit to a run at a time, which an audit must name. MINX_TEST_DRAWS lengthens the search. */
#include "tests/launch/support/audit_fixture.h"

AUDIT_SUITE(audit_edits);

Test(audit_edits, any_flipped_bit_is_a_fault_in_its_file)
{
    static const char *const files[] = {"rank-00000.h5", "manifest.json", "../../metrics.jsonl"};
    for (int64_t seed = 0; seed < random_case_count(36); seed++) {
        Rng rng = rng_create("flipped bit", seed);
        int step = 2 * (int)rng_integer(&rng, 2, 5); /* one of those with a checkpoint */
        int kind = (int)(seed % COUNT_OF(files));
        const char *path = pool_format(test_pool(), "run/checkpoints/step-%08d/%s", step, files[kind]);
        int64_t bit = rng_integer(&rng, 0, 8 * path_size(path) - 1);
        bit_flip(path, bit);
        ShellRun run = shell_run("minx-audit verify run");
        const char *name =
            pool_format(test_pool(), "Fault: %s", strstr(path, "metrics.jsonl") ? "run/metrics.jsonl" : path);
        cr_expect((run.status == 1 && strstr(run.out, name)) || (run.status == 2 && strstr(run.err, "newer MINX")),
                  "seed %lld, bit %lld of %s: %s%s", (long long)seed, (long long)bit, path, run.out, run.err);
        cr_expect_leq(shell_run("minx-audit report run --json").status, 2, "seed %lld", (long long)seed);
        bit_flip(path, bit);
    }
    audit_json(0, "verify run");
}

Test(audit_edits, any_edited_metric_is_named_by_a_replay_with_its_step_and_key)
{
    static const char *const keys[] = {"loss",         "grad_norm",    "lr",         "tokens",
                                       "total_tokens", "batch_digest", "fingerprint"};
    const char *original = text_get("run/metrics.jsonl").bytes;
    for (int64_t seed = 0; seed < random_case_count(21); seed++) {
        Rng rng = rng_create("edited metric", seed);
        int64_t step = rng_integer(&rng, 1, 10);
        const char *key = keys[seed % COUNT_OF(keys)];
        json_t *line = json_array_get(run_metrics("run"), (size_t)step - 1);
        line_edit("run", step, key, value_nudge(&rng, json_at(line, key)));
        int from = (int)rng_integer(&rng, 0, step - 1);
        json_t *result = audit_json(
            1, pool_format(test_pool(), "replay run --from %d --to %d", from, (int)rng_integer(&rng, step, 10)));
        cr_expect(INTEGER_AT(result, "step") == step && json_array_size(json_at(result, "differences")) == 1 &&
                      json_find_item(json_at(result, "differences"), "key", key) &&
                      json_equal(json_at(result, "cause"), json_parse_or_fail("\"metrics\"")),
                  "seed %lld, %s: %s", (long long)seed, key, json_format(test_pool(), result, 0));
        text_put("run/metrics.jsonl", original);
    }
}
