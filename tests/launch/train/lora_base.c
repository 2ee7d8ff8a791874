/* A LoRA run's checkpoints hold the adapter, and a record of the base that every use of them checks. */
#include "models/weights/sources/adapter.h"
#include "models/weights/sources/base_record.h"
#include "tests/launch/support/adapters.h"
#include "tests/launch/support/audit_fixture.h"

ADAPTER_SUITE(lora_base);

#define LORA "minx-train lora.yaml "
#define STEP_2 "run/checkpoints/step-00000002"
#define GENERATE "minx-generate run --ids 1 --max-tokens 2 "
#define OTHER_WEIGHTS "was trained on: its weights differ"

static const char *fingerprint_of(const char *command)
{
    return TEXT_AT(json_parse_or_fail(shell_ok("%s --json", command).out), "fingerprint");
}

static double first_loss(const char *run)
{
    return NUMBER_AT(run_metrics(run), "0.loss");
}

Test(lora_base, a_base_may_move_and_be_stored_otherwise)
{
    const char *unbroken = fingerprint_of(LORA "--set output=unbroken");
    shell_ok("mpirun -n 2 " LORA "--stop-after 2 && minx-convert base moved --to hf --dtype f32 --shard-size 8KB");
    json_t *manifest = json_read_or_fail(STEP_2 "/manifest.json");
    cr_expect_eq(INTEGER_AT(manifest, "format_version"), 2);
    cr_expect_str_eq(TEXT_AT(manifest, "base.sha256"),
                     TEXT_AT(json_parse_or_fail(shell_ok("minx-audit lock base").out), "weights.sha256"));
    const char *reply = shell_ok(GENERATE).out;

    shell_ok("rm -r base");
    expect_exit(shell_run(GENERATE), 2, "Say where the base is with --base");
    expect_exit(shell_run(LORA), 2, "cannot go on without it");
    expect_exit(shell_run("minx-audit replay run"), 2, "does not exist");
    cr_expect_str_eq(shell_ok(GENERATE "--base moved").out, reply);
    shell_ok("minx-audit verify run && minx-audit replay run --set model.from=moved");
    cr_expect_str_eq(fingerprint_of(LORA "--set model.from=moved"), unbroken);
    shell_ok(GENERATE "&& minx-audit verify run && minx-audit diff run unbroken");
}

Test(lora_base, every_use_of_a_checkpoint_refuses_another_base)
{
    shell_ok(LORA "--stop-after 3 && cp -r base original");
    bit_flip("base/model.safetensors", 8 * path_size("base/model.safetensors") - 16);
    const char *const commands[] = {
        GENERATE,
        LORA,
        LORA "--fork run --set output=fork",
        LORA "--set model.from=run --set output=next",
        "minx-audit replay run",
        "minx-audit lock run",
        "minx-convert run out --to hf",
        "minx-convert run out --to peft",
    };
    for (int i = 0; i < COUNT_OF(commands); i++)
        expect_exit(shell_run("%s", commands[i]), 2, OTHER_WEIGHTS);
    EXPECT_CONTAINS(shell_run("minx-audit replay run --from 2").out, OTHER_WEIGHTS);
    cr_expect_str_eq(folder_listing("run/checkpoints"), "step-00000002 step-00000003");

    shell_ok("cp original/model.safetensors base");
    json_file_set("base/config.json", "transformers_version", "'9'");
    shell_ok(GENERATE);
    json_file_set("base/config.json", "rms_norm_eps", "0.001");
    expect_exit(shell_run(GENERATE), 2, "its rms_norm_eps differs");
}

/* A change of layout reads the base again. */
Test(lora_base, a_base_that_changes_while_it_is_open_is_noticed)
{
    Log log = {0};
    World world = {.size = 1};
    ModelSource base;
    Model model;
    ASSERT_OK(source_open(test_pool(), &log, "", "base", NULL, &base, test_error()) &&
              source_build_model(test_pool(), &base, &model, test_error()) &&
              source_match_weights(test_pool(), &log, &model, &base, test_error()) &&
              base_digest(&log, &world, &base, &(Digest){0}, test_error()) &&
              base_check_unchanged(&log, &world, &base, test_error()));
    bit_flip("base/model.safetensors", 8 * path_size("base/model.safetensors") - 16);
    expect_refused(base_check_unchanged(&log, &world, &base, test_error()), "has changed during the run");
}

Test(lora_base, a_base_that_is_a_run_stays_the_checkpoint_that_it_was)
{
    const char *full = LORA "--set model.lora=null --set output=full ";
    const char *on_full = LORA "--set model.from=full ";
    shell_ok("%s --stop-after 2", full);
    const char *unbroken = fingerprint_of(quoted("%s --set output=unbroken", on_full));
    shell_ok("%s --stop-after 2 && %s && rm -r full/checkpoints/step-00000002", on_full, full);
    cr_expect_str_eq(fingerprint_of(on_full), unbroken);
    shell_ok("rm -r full && " GENERATE "&& minx-audit replay run && minx-audit verify run");
    shell_ok("minx-convert run out --to peft && minx-generate out --ids 1 --max-tokens 1");
}

Test(lora_base, a_resume_keeps_its_adapter_and_a_fork_may_change_only_the_dropout)
{
    static const char *const changes[][2] = {
        {"lora.rank=4", "model.lora.rank was 3"},
        {"lora.alpha=6", "model.lora.alpha was 5"},
        {"lora.targets=[q_proj]", "model.lora.targets was different"},
        {"lora=null", "model.lora was set"},
    };
    shell_ok(LORA "--stop-after 2");
    for (int i = 0; i < COUNT_OF(changes); i++)
        expect_exit(shell_run(LORA "--set 'model.%s'", changes[i][0]), 2, changes[i][1]);
    expect_exit(shell_run(LORA "--set model.lora.dropout=0.1"), 2, "model.lora.dropout was 0");
    expect_exit(shell_run(LORA "--fork run --set output=fork --set model.lora.alpha=6"), 2, "a fork keeps its parent");
    shell_ok(LORA "--fork run --set output=fork --set model.lora.dropout=0.1 && minx-audit replay fork");
    shell_ok(LORA "--set 'model.lora.targets=.*(q|down)_proj' && minx-audit verify run");
}

Test(lora_base, an_adapter_goes_on_training)
{
    adapter_write((TestAdapter){"base", "a", "q_proj down_proj absent"});
    const char *from_adapter = LORA "--set model.from=a ";
    expect_exit(shell_run("%s --set model.lora.rank=4", from_adapter), 2, "differs in its rank from the adapter");
    shell_ok(LORA "--set output=merged --stop-after 1 --set 'model={from: a-merged}'");
    const char *unbroken = fingerprint_of(quoted("%s --set output=unbroken --set model.lora=null", from_adapter));
    cr_expect_float_eq(first_loss("unbroken"), first_loss("merged"), 1e-5);

    shell_ok("%s --stop-after 2 && mv base moved", from_adapter);
    expect_exit(shell_run("%s", from_adapter), 2, "Say where the base is with model.base");
    shell_ok("minx-audit replay run --set model.base=moved && rm -r a");
    cr_expect_str_eq(fingerprint_of(quoted("%s --set model.base=moved", from_adapter)), unbroken);
    shell_ok("minx-audit verify run && minx-audit replay run --from 2 && minx-audit report run >report.html");
    ShellRun without_start = shell_run("minx-audit replay run");
    expect_exit(without_start, 2, "/a does not exist");
    cr_expect_null(strstr(without_start.err, "does not hold its base"));

    /* A rate of 0 leaves the adapter as it came. */
    shell_ok(LORA "--set output=next --set 'model={from: run}' --set curriculum.0.learning_rate=0 --stop-after 1");
    cr_expect_str_eq(TEXT_AT(json_parse_or_fail(shell_ok("minx-audit lock next").out), "weights.sha256"),
                     TEXT_AT(json_parse_or_fail(shell_ok("minx-audit lock run").out), "weights.sha256"));
}

Test(lora_base, locks_and_audits_notice_another_base)
{
    adapter_write((TestAdapter){"base", "a", "q_proj"});
    shell_ok("minx-audit lock lora.yaml >recipe.lock && minx-audit lock base >base.lock");
    expect_exit(shell_run(LORA "--set model.from=a-merged --locked recipe.lock"), 2, "base.sha256 is");
    shell_ok(LORA "--locked base.lock --stop-after 2 && " LORA "--locked recipe.lock");
    shell_ok(LORA "--set model.from=a-merged --set output=other");
    EXPECT_CONTAINS(shell_run("minx-audit diff run other").out, "base_sha256");

    manifest_edit(STEP_2, "base.sha256", json_string("0"));
    EXPECT_CONTAINS(shell_run("minx-audit verify run").out, "base.sha256 is not as in");
    EXPECT_CONTAINS(shell_run("minx-audit replay run").out, "records another base");
}
