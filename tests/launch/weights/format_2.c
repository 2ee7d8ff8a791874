/* A stored run in the second format of checkpoints, with a LoRA base, trainable tokens and DPO's reference. */
#include "tests/launch/support/audit_fixture.h"

SHELL_SUITE(format_2);

Test(format_2, a_stored_lora_run_resumes_and_replays_bit_for_bit)
{
    shell_ok("cp -R \"$FIXTURES\"/format-2/* \"$FIXTURES/preferences.jsonl\" . && cp -R '" MODELS "/llama' base && "
             "chmod -R u+w . && mkdir unbroken && mv unbroken.jsonl unbroken/metrics.jsonl");
    expect_exit(shell_run("minx-train recipe.yaml"), 0, "resuming after step 2");
    cr_expect_str_eq(TEXT_AT(run_metrics("run"), "2.fingerprint"), TEXT_AT(run_metrics("unbroken"), "2.fingerprint"));
    cr_expect_str_eq(TEXT_AT(audit_json(0, "replay run"), "verdict"), "identical");
    audit_json(0, "verify run");
}
