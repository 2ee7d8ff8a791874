/* minx-audit verify: each kind of damage or edit is a fault, and nothing that training leaves behind is one. */
#include <sys/resource.h>
#include <sys/wait.h>

#include "core/sha256.h"
#include "tests/launch/support/audit_fixture.h"

AUDIT_SUITE(audit_verify);

static json_t *faults_of(const char *path)
{
    return json_at(audit_json(1, pool_format(test_pool(), "verify %s", path)), "faults");
}

static void expect_fault(const json_t *faults, const char *key, int64_t step, int64_t last_step)
{
    json_t *fault = json_find_item(faults, "key", key);
    cr_assert_not_null(fault, "no fault at %s in %s", key, json_format(test_pool(), faults, 0));
    cr_expect(INTEGER_AT(fault, "step") == step && INTEGER_AT(fault, "last_step") == last_step, "%s",
              TEXT_AT(fault, "message"));
}

Test(audit_verify, intact_runs_and_checkpoints_pass_wherever_they_lie)
{
    shell_ok("mv run moved && rm text.txt recipe.yaml");
    json_t *result = audit_json(0, "verify moved");
    cr_expect(INTEGER_AT(result, "steps") == 10 && json_array_size(json_at(result, "checkpoints")) == 4);
    cr_expect_eq(json_array_size(json_at(result, "notes")), 0);
    EXPECT_CONTAINS(shell_ok("sha256sum moved/checkpoints/step-00000010/manifest.json").out,
                    TEXT_AT(result, "checkpoints.3.manifest_sha256"));
    cr_expect_str_eq(TEXT_AT(audit_json(0, "verify \"$FIXTURES/format-1\""), "kind"), "checkpoint");
    shell_ok("minx-convert \"$FIXTURES/models/gpt2\" weights --to checkpoint && minx-audit verify weights");
    cr_expect_str_eq(shell_ok("mpirun -n 2 minx-audit verify moved").out, shell_ok("minx-audit verify moved").out);
}

/* The checkpoint has 36 million floats, so that a chunk ends inside a tensor. */
Test(audit_verify, a_checkpoint_larger_than_one_chunk_passes)
{
    shell_ok(TRAIN "--set output=large --stop-after 1 --set model.config.vocab_size=1000003 "
                   "--set curriculum.0.batch_size=1 --set curriculum.0.sequence_length=2");
    cr_expect_gt(INTEGER_AT(audit_json(0, "verify large"), "bytes"), 128 * MIB);
}

Test(audit_verify, every_fault_is_listed_by_its_file)
{
    bit_flip(STEP_4 "/rank-00000.h5", 8 * 50000 + 3);
    shell_ok("truncate -s -1 " STEP_6 "/rank-00000.h5 && rm " STEP_10 "/rank-00000.h5");
    shell_ok("ln -sf /dev/zero run/checkpoints/step-00000008/rank-00000.h5");
    json_t *faults = faults_of("run");
    cr_assert_eq(json_array_size(faults), 4);
    EXPECT_CONTAINS(TEXT_AT(faults, "0.message"), STEP_4 "/rank-00000.h5 has the SHA-256");
    EXPECT_CONTAINS(TEXT_AT(faults, "1.message"), "bytes, and the manifest says");
    EXPECT_CONTAINS(TEXT_AT(faults, "2.message"), "is not a plain file");
    EXPECT_CONTAINS(TEXT_AT(faults, "3.message"), STEP_10 "/rank-00000.h5 is missing");
    ShellRun run = shell_run("minx-audit verify " STEP_4);
    expect_exit(run, 1, "has 1 fault");
    EXPECT_CONTAINS(run.out, "Fault: " STEP_4 "/rank-00000.h5");
}

Test(audit_verify, other_tensors_under_a_restored_digest_have_another_fingerprint)
{
    Digest digest;
    shell_ok("cp " STEP_4 "/rank-00000.h5 " STEP_10);
    ASSERT_OK(sha256_of_file(STEP_10 "/rank-00000.h5", &digest, test_error()));
    manifest_edit(STEP_10, "files.0.sha256", json_string(digest.hex));
    json_t *faults = faults_of("run");
    expect_fault(faults, "fingerprint", 10, 10);
    const char *earlier = TEXT_AT(run_metrics("run"), "3.fingerprint");
    EXPECT_CONTAINS(TEXT_AT(faults, "0.message"), earlier);

    manifest_edit(STEP_10, "fingerprint", json_string(earlier));
    audit_json(0, "verify " STEP_10);
    EXPECT_CONTAINS(TEXT_AT(faults_of("run"), "0.message"), "metrics.jsonl:10: fingerprint of step 10");
}

Test(audit_verify, edited_metrics_are_named_by_their_steps)
{
    shell_ok("cp -r run rate && cp -r run gap && cp -r run order");
    line_edit("run", 5, "loss", json_real(1.0));
    cr_expect_eq(json_array_size(faults_of("run")), 1);
    expect_fault(faults_of("run"), "metrics_sha256", 5, 6);
    line_edit("rate", 7, "lr", json_real(0.5));
    line_edit("rate", 8, "lr", json_real(0.5));
    expect_fault(faults_of("rate"), "lr", 7, 8);
    shell_ok("sed -i '9,$d' gap/metrics.jsonl && sed -i 2p order/metrics.jsonl");
    expect_fault(faults_of("gap"), "step", 9, 10);
    EXPECT_CONTAINS(TEXT_AT(faults_of("order"), "0.message"), "metrics.jsonl:3: step 2 follows step 2");
}

Test(audit_verify, an_edit_is_not_hidden_by_a_resume_and_pruning)
{
    shell_ok(TRAIN "--set output=other --stop-after 2");
    line_edit("other", 1, "loss", json_real(1.0));
    shell_ok(TRAIN "--set output=other --set checkpoint.keep=1");
    expect_fault(faults_of("other"), "metrics_changed", 1, 2);
}

Test(audit_verify, an_edited_recipe_is_named_by_its_key)
{
    shell_ok("cp -r run other && sed -i 's/peak: 0.02/peak: 0.03/' other/recipe.resolved.yaml");
    cr_expect_str_eq(TEXT_AT(faults_of("other"), "0.key"), "curriculum[0].learning_rate.peak");
    manifest_edit(STEP_10, "recipe.curriculum.1.learning_rate.peak", json_real(0.03));
    json_t *faults = faults_of("run");
    expect_fault(faults, "curriculum_hash", 10, 10);
    expect_fault(faults, "lr", 7, 10);
}

Test(audit_verify, each_manifest_is_checked_against_itself_and_its_child)
{
    shell_ok("cp -r run other && sed -i 's/\"threads\"/\"Threads\"/' other/checkpoints/step-00000010/manifest.json");
    EXPECT_CONTAINS(TEXT_AT(faults_of("other"), "0.message"), "self_sha256");
    manifest_edit(STEP_6, "hardware.processor", json_string("an abacus"));
    json_t *faults = faults_of("run");
    cr_expect_eq(json_array_size(faults), 1);
    expect_fault(faults, "parent.manifest_sha256", 6, 6);
    manifest_edit(STEP_10, "updates", json_integer(9));
    manifest_edit(STEP_10, "config.rms_norm_eps", json_real(0.1));
    expect_fault(faults_of("run"), "updates", 10, 10);
    expect_fault(faults_of("run"), "config.rms_norm_eps", 10, 10);
    manifest_edit(STEP_4, "config.intermediate_size", json_integer(21));
    EXPECT_CONTAINS(TEXT_AT(faults_of(STEP_4), "0.message"), "model.layers.0.mlp.gate_proj.weight");
}

Test(audit_verify, inputs_that_have_no_digest_are_a_fault)
{
    manifest_edit(STEP_4, "tokenizer", json_null());
    manifest_edit(STEP_6, "data.sources.text.sha256", json_string(pool_format(test_pool(), "%063d\xc3\xa9", 0)));
    expect_fault(faults_of(STEP_4), "curriculum_hash", 4, 4);
    expect_fault(faults_of(STEP_6), "curriculum_hash", 6, 6);
}

Test(audit_verify, the_lock_names_the_data_of_the_checkpoints)
{
    shell_ok("sed -i 's/\"tokens\": 568/\"tokens\": 569/' run/minx.lock");
    cr_expect_str_eq(TEXT_AT(faults_of("run"), "0.key"), "data.sources.text.tokens");
    shell_ok("minx-audit lock >run/minx.lock");
    cr_expect_str_eq(TEXT_AT(faults_of("run"), "0.key"), "subject");
    text_put("run/minx.lock", "{");
    cr_expect_str_eq(TEXT_AT(faults_of("run"), "0.file"), "run/minx.lock");
}

Test(audit_verify, a_checkpoint_from_another_run_breaks_the_chain)
{
    shell_ok(TRAIN "--set output=other --stop-after 5 && cp -r other/checkpoints/step-00000005 run/checkpoints");
    expect_fault(faults_of("run"), "parent", 5, 5);
    shell_ok("rm " STEP_4 "/manifest.json && mv " STEP_10 " run/checkpoints/step-00000009");
    json_t *faults = faults_of("run");
    cr_expect(json_find_item(faults, "file", STEP_4 "/manifest.json"));
    cr_expect(json_find_item(faults, "file", "run/checkpoints/step-00000009/manifest.json"));
}

Test(audit_verify, what_training_may_leave_behind_is_no_fault)
{
    /* This run looks as if it was killed within a line, after a resume that appended a stage and before that saved. */
    shell_ok(TRAIN "--set 'curriculum.2={steps: 3, sequence_length: 8, batch_size: 2, learning_rate: 1e-3}'");
    shell_ok("mv run/checkpoints/step-00000013 run/checkpoints/step-00000013.partial");
    shell_ok("truncate -s -9 run/metrics.jsonl");
    const char *notes = json_format(test_pool(), json_at(audit_json(0, "verify run"), "notes"), 0);
    EXPECT_CONTAINS(notes, "step-00000013.partial was never completed");
    EXPECT_CONTAINS(notes, "curriculum[2]");
    EXPECT_CONTAINS(notes, "metrics of steps 11 to 12");
}

/* This tries every key that the first release wrote, in a run's manifest and in a converted one. */
Test(audit_verify, a_manifest_that_lacks_a_key_is_a_fault)
{
    for (const char *const *name = (const char *[]){"format-1", "released-1/converted", NULL}; *name; name++) {
        shell_ok("rm -rf c && cp -r \"$FIXTURES/%s\" c && chmod -R u+w c && minx-audit verify c", *name);
        json_t *whole = json_read_or_fail("c/manifest.json");
        const char *key = NULL;
        json_t *value = NULL;
        json_object_foreach (whole, key, value) {
            json_t *manifest = json_own(test_pool(), json_copy(whole));
            json_object_del(manifest, key);
            if (strcmp(key, "self_sha256") == 0)
                ASSERT_OK(json_write("c/manifest.json", manifest, test_error()));
            else
                manifest_rewrite("c", manifest);
            EXPECT_CONTAINS(TEXT_AT(faults_of("c"), "0.message"),
                            strcmp(key, "stored_types") ? pool_format(test_pool(), "needs the key '%s'", key)
                                                        : "needs");
        }
    }
}

Test(audit_verify, nothing_reads_a_manifest_or_an_asset_that_no_digest_covers)
{
    shell_ok("sed -i '0,/\"rope_theta\": 10000/s//\"rope_theta\": 20000/' " STEP_6 "/manifest.json");
    expect_exit(shell_run("minx-generate " STEP_6 " --prompt a"), 2, "has changed since it was written");
    expect_exit(shell_run(TRAIN "--set output=other --fork " STEP_6), 2, "has changed since it was written");
    text_put(STEP_10 "/generation_config.json", "{\"suppress_tokens\": [97]}");
    expect_exit(shell_run("minx-convert run export --to hf"), 2, "generation_config.json is not in the manifest");
    EXPECT_CONTAINS(TEXT_AT(faults_of(STEP_10), "0.message"), "generation_config.json is not in the manifest");
}

Test(audit_verify, it_says_what_it_proved_and_what_it_did_not_check)
{
    json_t *result = audit_json(0, "verify run");
    EXPECT_CONTAINS(coverage_text(result, "proved"), "in the checkpoints of steps 4, 6, 8 and 10, every file");
    EXPECT_CONTAINS(coverage_text(result, "proved"), "the metrics of steps 1 to 10");
    cr_expect_eq(json_array_size(json_at(result, "not_checked")), 2);
    bit_flip(STEP_10 "/rank-00000.h5", 8 * 50000);
    line_edit("run", 5, "loss", json_real(1.0));
    const char *out = shell_run("rm -r " STEP_6 " && minx-audit verify run").out;
    EXPECT_CONTAINS(out, "Proved:\n  - in the checkpoints of steps 4 and 8, every file");
    EXPECT_CONTAINS(out, "Not checked:\n  - that training gave these weights");
    EXPECT_CONTAINS(out, "checkpoints that have been pruned");
    cr_expect_null(strstr(out, "- the metrics of"), "%s", out);
    shell_ok("minx-convert " STEP_4 " c --to container");
    EXPECT_CONTAINS(coverage_text(audit_json(0, "verify c"), "not_checked"), "where the weights come from");
    shell_ok("minx-convert " STEP_4 " e --to hf && cp e/* run && cp e/config.json e/*.safetensors " STEP_4);
    EXPECT_CONTAINS(coverage_text(audit_json(1, "verify run"), "not_checked"), "the export in run");
    EXPECT_CONTAINS(TEXT_AT(faults_of(STEP_4), "0.message"), "config.json is not in the manifest");
}

Test(audit_verify, a_run_that_has_lost_its_last_checkpoints_or_its_lock_has_a_fault)
{
    shell_ok("cp -r run other && rm other/minx.lock && rm -r " STEP_10);
    cr_expect_str_eq(TEXT_AT(faults_of("other"), "0.file"), "other/minx.lock");
    cr_expect_str_eq(TEXT_AT(faults_of("run"), "0.file"), STEP_10);
    /* A job that is killed between its last step and that save leaves its lease. */
    text_put("run/.minx-lease", "");
    EXPECT_CONTAINS(coverage_text(audit_json(0, "verify run"), "not_checked"), "steps 9 to 10");
    shell_ok("rm -r run/checkpoints");
    cr_expect_str_eq(TEXT_AT(faults_of("run"), "0.file"), STEP_6);
    /* Now the run looks as if it had been killed before its first save. */
    shell_ok("sed -i '7,$d' run/metrics.jsonl");
    EXPECT_CONTAINS(coverage_text(audit_json(0, "verify run"), "not_checked"), "any weights");
}

#ifndef MINX_SANITIZED
static int64_t peak_with_stages(int stages)
{
    const char *list = "";
    for (int i = 0; i < stages; i++)
        list = pool_format(test_pool(), "%s{steps: 1, sequence_length: 2, batch_size: 1, learning_rate: 0.01},", list);
    shell_ok("rm -r run && sed '/^curriculum/,$d' recipe.yaml >staged.yaml");
    text_put("staged.yaml", pool_format(test_pool(), "%scurriculum: [%s]\n", text_get("staged.yaml").bytes, list));
    shell_ok("minx-train staged.yaml --threads 1 --set data.sources.text.validation=0");
    int status = -1;
    struct rusage usage;
    cr_assert(wait4(shell_start("exec minx-audit verify run").process, &status, 0, &usage) > 0 && status == 0);
    return usage.ru_maxrss * KIB;
}

/* Each stage has a checkpoint, whose manifest repeats all the stages. */
Test(audit_verify, memory_does_not_grow_with_the_square_of_the_stages)
{
    int64_t few = peak_with_stages(10);
    cr_expect_lt(peak_with_stages(70), few + 12 * MIB);
}
#endif

Test(audit_verify, bad_input_is_refused)
{
    expect_exit(shell_run("minx-audit verify nowhere"), 2, "nowhere does not exist");
    expect_exit(shell_run("minx-audit verify text.txt"), 2, "is not a folder");
    expect_exit(shell_run("minx-audit verify ."), 2, "neither a run nor a checkpoint");
    manifest_edit(STEP_10, "format_version", json_integer(99));
    expect_exit(shell_run("minx-audit verify run"), 2, "use a newer MINX");
    text_put("c/container.json", "{\"format_version\": 99}");
    expect_exit(shell_run("minx-audit verify c"), 2, "use a newer MINX");
}
