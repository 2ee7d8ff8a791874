/* Runs that go well: their results, files, resumes and forks. */
#include <stdlib.h>

#include "parallel/checkpoint/checkpoint.h"
#include "tests/launch/support/shell.h"

SHELL_SUITE(train);

/* If this changes, so have some operator's bits: raise its version in kernels/ops.h, or BATCH_SAMPLER_VERSION. */
#define GOLDEN_FINGERPRINT "c33f9b96b3814c64"

static json_t *unbroken_metrics(const char *options)
{
    shell_ok("minx-train recipe.yaml --set output=unbroken %s", options);
    return run_metrics("unbroken");
}

static json_t *manifest_of(const char *run, int step)
{
    return json_read_or_fail(pool_format(test_pool(), "%s/checkpoints/step-%08d/manifest.json", run, step));
}

Test(train, a_run_ends_on_the_golden_fingerprint_and_records_every_step)
{
    ShellRun run = shell_ok("minx-train recipe.yaml --json");
    json_t *metrics = run_metrics("run");
    cr_expect_str_eq(TEXT_AT(json_parse_or_fail(run.out), "fingerprint"), GOLDEN_FINGERPRINT);
    cr_expect_str_eq(TEXT_AT(metrics, "9.fingerprint"), GOLDEN_FINGERPRINT);
    cr_assert_eq(json_array_size(metrics), 10);
    for (int step = 1; step <= 10; step++) {
        json_t *line = json_array_get(metrics, step - 1);
        cr_expect(INTEGER_AT(line, "step") == step && INTEGER_AT(line, "tokens") == (step <= 6 ? 112 : 120));
        cr_expect_str_eq(TEXT_AT(line, "stage"), step <= 6 ? "short" : "long");
        cr_expect_eq(json_object_get(line, "val_loss") != NULL, step >= 4 && step % 2 == 0);
    }
    cr_expect_float_eq(NUMBER_AT(metrics, "0.loss"), 5.549, 0.05, "an untrained model guesses among 257 ids");
    cr_expect(NUMBER_AT(metrics, "9.val_loss") < 5.0 && NUMBER_AT(metrics, "0.lr") == 0.01 &&
              NUMBER_AT(metrics, "0.grad_norm") > 0);
    EXPECT_CONTAINS(run.err, "step 10/10  loss ");
    cr_expect_null(strpbrk(run.err, "\r\033"), "only a terminal gets a redrawn line");
}

Test(train, plain_mpirun_uses_the_ranks_that_it_gets)
{
    EXPECT_CONTAINS(shell_ok("mpirun minx-train recipe.yaml").out, "\nfingerprint " GOLDEN_FINGERPRINT "\n");
}

Test(train, the_manifest_records_provenance)
{
    shell_ok("mpirun -n 2 minx-train recipe.yaml --set parallel.tensor=2 --stop-after 1");
    json_t *manifest = manifest_of("run", 1);
    Digest digest;
    ASSERT_OK(sha256_of_file("run/checkpoints/step-00000001/rank-00001.h5", &digest, test_error()));
    cr_expect_str_eq(TEXT_AT(manifest, "files.1.sha256"), digest.hex);
    cr_expect_str_eq(TEXT_AT(manifest, "fingerprint"), TEXT_AT(run_metrics("run"), "0.fingerprint"));
    cr_expect(INTEGER_AT(manifest, "format_version") == 1 && INTEGER_AT(manifest, "step") == 1);
    cr_expect(INTEGER_AT(manifest, "config.hidden_size") == 12 && NUMBER_AT(manifest, "recipe.optimizer.eps") == 1e-8);
    cr_expect(INTEGER_AT(manifest, "operator_versions.matmul") == 1 && INTEGER_AT(manifest, "layout.tensor") == 2);
    cr_expect(INTEGER_AT(manifest, "hardware.ranks") == 2 && TEXT_AT(manifest, "environment.compiler"));
    cr_expect_eq(strlen(TEXT_AT(manifest, "curriculum_hash")), 64);
}

Test(train, stops_and_resumes_on_other_layouts_change_nothing)
{
    shell_ok("mpirun -n 3 minx-train recipe.yaml --stop-after 4 --set parallel.shard=full");
    ShellRun second = shell_ok("mpirun -n 8 minx-train recipe.yaml --stop-after 6 "
                               "--set 'parallel={tensor: 2, pipeline: 2, sequence: true}'");
    EXPECT_CONTAINS(second.err, "resuming after step 4 from run/checkpoints/step-00000004");
    cr_expect(json_is_true(json_object_get(json_object_get(manifest_of("run", 6), "layout"), "sequence")));
    shell_ok("minx-train recipe.yaml --stop-after 7 --kernels reference --set parallel.recompute=full");
    shell_ok("mpirun -n 3 minx-train recipe.yaml --set parallel.pipeline=3");
    cr_expect(json_equal(run_metrics("run"), unbroken_metrics("")));
    expect_exit(shell_run("minx-train recipe.yaml"), 0, "has already finished, at step 10");
}

Test(train, a_stored_checkpoint_of_every_format_still_opens_and_resumes)
{
    for (int version = 1; version <= CHECKPOINT_PLAIN_FORMAT_VERSION; version++) {
        shell_ok(
            "rm -rf run && mkdir -p run/checkpoints && cp -r \"$FIXTURES/format-%d\" run/checkpoints/step-00000005",
            version);
        shell_ok("cp \"$FIXTURES/format-%d.jsonl\" run/metrics.jsonl", version);
        cr_expect_eq(INTEGER_AT(manifest_of("run", 5), "format_version"), version);
        shell_ok("minx-generate run --prompt A --max-tokens 1");
        ShellRun run = shell_ok("minx-train recipe.yaml");
        EXPECT_CONTAINS(run.err, "resuming after step 5");
        EXPECT_CONTAINS(run.out, GOLDEN_FINGERPRINT);
        cr_expect_null(strstr(run.err, "warning"), "%s", run.err);
        json_t *next = manifest_of("run", 6);
        cr_expect(INTEGER_AT(next, "parent.step") == 5 && INTEGER_AT(next, "lineage.1.first_step") == 6);
        cr_expect(json_equal(json_at(next, "lineage.0.layout"), json_at(manifest_of("run", 5), "layout")));
        EXPECT_CONTAINS(shell_ok("minx-audit verify run && minx-audit replay run").out, "identical: steps 1 to 10");
    }
}

Test(train, steps_after_the_last_checkpoint_appear_once)
{
    shell_ok(
        "minx-train recipe.yaml && rm -r run/checkpoints/step-00000010 && printf '{\"step\": 1' >>run/metrics.jsonl");
    cr_expect_null(strstr(shell_ok("minx-train recipe.yaml").err, "has changed"));
    cr_expect(json_equal(run_metrics("run"), unbroken_metrics("")));
}

Test(train, the_resolved_recipe_repeats_the_run_from_anywhere)
{
    shell_ok("minx-train recipe.yaml --set curriculum.0.steps=3 --set seed=9 --set data.packing=documents");
    shell_ok("mkdir elsewhere && cd elsewhere && minx-train ../run/recipe.resolved.yaml");
    cr_expect(json_equal(run_metrics("run"), run_metrics("elsewhere/run")));
    cr_expect(json_equal(json_at(manifest_of("run", 7), "curriculum_hash"),
                         json_at(manifest_of("elsewhere/run", 7), "curriculum_hash")));
}

Test(train, old_checkpoints_go_but_those_that_end_a_stage_stay)
{
    shell_ok(
        "mkdir -p run/checkpoints/step-00000001-mine && minx-train recipe.yaml --set 'checkpoint={every: 1, keep: 2}'");
    cr_expect_str_eq(folder_listing("run/checkpoints"), "step-00000001-mine step-00000006 step-00000009 step-00000010");
}

Test(train, a_resume_refuses_to_rewrite_history)
{
    static const struct {
        const char *setting, *message;
    } changes[] = {
        {"seed=2", "seed was 1"},
        {"model.config.rope_theta=500", "model.config.rope_theta was 10000"},
        {"optimizer.betas=[0.9,0.95]", "optimizer.betas was different"},
        {"curriculum.0.steps=7", "curriculum[0].steps was 6"},
        {"curriculum.0.learning_rate.final=0", "curriculum[0].learning_rate.final was 0.002"},
        {"curriculum.1.batch_size=4", "curriculum[1].batch_size was 3"},
        {"data.sources.text.validation=0.1", "data.sources.text had other text"},
        {"data.packing=documents", "data.packing was concat"},
    };
    shell_ok("minx-train recipe.yaml --stop-after 8 && cp -r run before");
    for (int i = 0; i < COUNT_OF(changes); i++)
        expect_exit(shell_run("minx-train recipe.yaml --set '%s'", changes[i].setting), 2, changes[i].message);
    shell_ok("diff -r run before");
}

Test(train, a_finished_run_can_be_lengthened_and_its_data_moved)
{
    const char *longer = "--set curriculum.1.steps=6 --set 'curriculum.2={steps: 2, sequence_length: 8, batch_size: 2, "
                         "learning_rate: 1e-3}'";
    json_t *unbroken = unbroken_metrics(longer);
    shell_ok("minx-train recipe.yaml && mv text.txt moved.txt");
    shell_ok("minx-train recipe.yaml --set data.sources.text.path=moved.txt %s", longer);
    cr_expect(json_equal(json_at(run_metrics("run"), "13"), json_at(unbroken, "13")));
}

Test(train, a_fork_carries_weights_optimizer_and_data_position)
{
    const char *parent = "unbroken/checkpoints/step-00000006";
    unbroken_metrics("");
    ShellRun whole = shell_ok("mpirun -n 2 minx-train recipe.yaml --fork %s", parent);
    EXPECT_CONTAINS(whole.out, GOLDEN_FINGERPRINT);
    cr_expect_eq(INTEGER_AT(run_metrics("run"), "0.step"), 7);

    const char *anneal =
        "--set output=anneal --set 'curriculum=[{steps: 4, sequence_length: 40, batch_size: 3, learning_rate: 1e-2}]'";
    shell_ok("minx-train recipe.yaml %s --fork %s --stop-after 2", anneal, parent);
    EXPECT_CONTAINS(shell_ok("minx-train recipe.yaml %s --fork %s", anneal, parent).out, GOLDEN_FINGERPRINT);
    cr_expect_eq(INTEGER_AT(manifest_of("anneal", 4), "forked_from.step"), 6);
    json_t *batch = json_parse_or_fail(shell_ok("minx-data batch recipe.yaml %s --step 1 --json", anneal).out);
    cr_expect_str_eq(TEXT_AT(batch, "batch_digest"), TEXT_AT(run_metrics("unbroken"), "6.batch_digest"));

    expect_exit(shell_run("minx-train recipe.yaml --set output=unbroken --fork %s", parent), 2,
                "give the fork a new output");
    expect_exit(
        shell_run("minx-train recipe.yaml --set output=new --set model.config.intermediate_size=9 --fork %s", parent),
        2, "intermediate_size was 20");
    cr_expect_not(path_exists("new"));
}

Test(train, a_fork_resumes_after_its_parent_has_moved_on)
{
    const char *parent = "minx-train recipe.yaml --set output=parent --set checkpoint.keep=1";
    const char *forks[] = {"minx-train recipe.yaml --fork ./parent/checkpoints/step-00000002/",
                           "minx-train recipe.yaml --set output=other --fork parent"};
    shell_ok("%s --stop-after 2 && %s --stop-after 3 && %s --stop-after 3 && %s", parent, forks[0], forks[1], parent);
    cr_assert_not(path_exists("parent/checkpoints/step-00000002"));
    for (int i = 0; i < COUNT_OF(forks); i++)
        EXPECT_CONTAINS(shell_ok("%s", forks[i]).out, GOLDEN_FINGERPRINT);
}

Test(train, a_forks_resolved_recipe_forks_again)
{
    shell_ok("minx-train recipe.yaml --set output=parent && minx-train recipe.yaml --fork parent --set seed=2 "
             "--stop-after 1");
    shell_ok("minx-train recipe.yaml --set seed=2 && mkdir elsewhere && cd elsewhere && minx-train "
             "../run/recipe.resolved.yaml");
    cr_expect(json_equal(run_metrics("run"), run_metrics("elsewhere/run")));
}

Test(train, a_run_inside_its_own_data_resumes)
{
    const char *command =
        "HOME=$PWD minx-train recipe.yaml --set 'output=~/data/run' --set 'data.sources.text.path=~/data'";
    ShellRun first = shell_ok("mkdir data && mv text.txt data && %s --stop-after 2", command);
    EXPECT_CONTAINS(first.err, "source 'text': 1 file, 568 tokens to train on and 142 held out");
    EXPECT_CONTAINS(shell_ok("%s", command).out, GOLDEN_FINGERPRINT);
    cr_expect_eq(json_array_size(run_metrics("data/run")), 10);
}

static int64_t threads_of(const char *launcher)
{
    shell_ok("rm -rf run && %s minx-train recipe.yaml --stop-after 1", launcher);
    return INTEGER_AT(manifest_of("run", 1), "hardware.threads");
}

Test(train, ranks_take_their_share_of_the_cores_unless_bound)
{
    unsetenv("OMP_NUM_THREADS");
    int64_t cores = threads_of("");
    cr_expect_eq(threads_of("mpirun -n 1"), cores);
    cr_expect_eq(threads_of("mpirun -n 3"), max_i64(1, cores / 3));
    ShellRun bound = shell_run("mpirun -n 1 --bind-to core nproc");
    if (bound.status == 0)
        cr_expect_leq(threads_of("mpirun -n 1 --bind-to core"), json_integer_value(json_parse_or_fail(bound.out)));
}
