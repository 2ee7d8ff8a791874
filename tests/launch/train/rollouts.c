/* The memory in which GRPO draws its samples, and what the generator shares with the rest of a run. */
#include "tests/launch/support/grpo_fixture.h"

GRPO_SUITE(rollouts);

/* The KV cache takes 32 KiB for a token, and outweighs the rest. */
#define LARGE_CACHE                                                                                               \
    GRPO "--threads 1 --json --set 'model.config={model_type: llama, vocab_size: 257, hidden_size: 8, "           \
         "intermediate_size: 8, num_hidden_layers: 8, num_attention_heads: 4, head_dim: 128}' "                   \
         "--set 'parallel={recompute: full, micro_batch: 1}' --set data.sources.prompts.validation=null "         \
         "--set curriculum.0.steps=1 --set curriculum.0.sequence_length=64 " OBJECTIVE "max_tokens=32 " OBJECTIVE \
         "group_size=8 "

Test(rollouts, less_memory_draws_fewer_samples_at_a_time_and_changes_nothing)
{
    shell_ok("sed -i 's/Say /Say, in no more words, /' prompts.jsonl");
    json_t *roomy = json_parse_or_fail(shell_ok(LARGE_CACHE).out);
    int64_t limit = INTEGER_AT(roomy, "peak_bytes") - INTEGER_AT(roomy, "memory.0.generation") * 3 / 4;
    json_t *tight = json_parse_or_fail(shell_ok(LARGE_CACHE "--set output=tight --memory %lld", (long long)limit).out);
    EXPECT_CONTAINS(TEXT_AT(tight, "stages.0.reasons.0"), "of its 24 samples at a time");
    cr_expect_leq(INTEGER_AT(tight, "peak_bytes"), limit);
    expect_same_runs("run", "tight");
#ifndef MINX_SANITIZED
    /* About 34 MiB are at stake, and the difference of two peaks varies by 2 MiB either way. */
    double planned = NUMBER_AT(roomy, "peak_bytes") - NUMBER_AT(tight, "peak_bytes");
    double measured = NUMBER_AT(roomy, "measured_peak_bytes") - NUMBER_AT(tight, "measured_peak_bytes");
    cr_expect_float_eq(measured / planned, 1.0, 0.15, "it saves %.2f of what was planned", measured / planned);
#endif
}

Test(rollouts, samples_follow_a_stages_own_rope_and_ignore_eval_prompts)
{
    const char *options = "--threads 1 --set 'curriculum.0.model.rope_parameters={rope_theta: 2}'";
    shell_ok(GRPO "%s", options);
    shell_ok(GRPO "%s --set output=asked --set 'eval.prompts=[Say]' --set eval.max_tokens=90", options);
    json_t *lines = run_metrics("asked");
    cr_expect_eq(NUMBER_AT(lines, "0.logprob_gap"), 0.0);
    cr_expect(!json_object_del(json_array_get(lines, 1), "replies") &&
              !json_object_del(json_array_get(lines, 3), "replies"));
    cr_expect(json_equal(lines, run_metrics("run")));
}

Test(rollouts, a_fast_run_keeps_its_samples_at_a_time_in_a_resume_and_replays_with_its_replies)
{
    shell_emulate_gpus("0");
    const char *train = GRPO "--json --set numerics=fast --set 'model.config={model_type: llama, vocab_size: 257, "
                             "hidden_size: 8, intermediate_size: 8, num_hidden_layers: 1, num_attention_heads: 1}' "
                             "--set 'parallel={recompute: full, micro_batch: 1}' --set curriculum.0.steps=2 "
                             "--set data.sources.prompts.validation=null " OBJECTIVE "max_tokens=2";
    json_int_t all_at_once = INTEGER_AT(json_parse_or_fail(shell_ok("%s --dry-run", train).out), "peak_bytes");
    shell_ok("%s --memory %lld --stop-after 1", train, all_at_once - 1);
    shell_ok("%s --set 'eval={prompts: [Say, Tell], max_tokens: 3}'", train);
    json_t *manifest = json_read_or_fail("run/checkpoints/step-00000002/manifest.json");
    cr_expect_lt(INTEGER_AT(manifest, "lineage.0.samples_at_once"), 12);
    cr_expect_eq(INTEGER_AT(manifest, "lineage.1.samples_at_once"), INTEGER_AT(manifest, "lineage.0.samples_at_once"));
    cr_expect_gt(INTEGER_AT(run_metrics("run"), "1.replies.1.tokens"), 0);
    cr_expect_str_eq(TEXT_AT(audit_json(0, "replay run --from 0"), "verdict"), "identical");
}
