/* minx-audit probe, on emulated GPUs that add as they should and as they should not. */
#include <stdlib.h>

#include "tests/launch/support/shell.h"

static void probe_enter(void)
{
    shell_enter();
    shell_emulate_gpus("0");
}

TestSuite(audit_probe, .init = probe_enter, .fini = suite_leave, .timeout = 600);

#define PROBE "minx-audit probe --tiny "

/* There are rows, and each has this text at the path. */
static void expect_all(json_t *report, const char *probe, const char *path, const char *text)
{
    json_t *rows = json_at(report, probe);
    cr_expect_geq(json_array_size(rows), 8);
    for (size_t i = 0; i < json_array_size(rows); i++)
        cr_expect_str_eq(TEXT_AT(json_array_get(rows, i), path), text, "%s of row %zu of %s", path, i, probe);
}

Test(audit_probe, a_gpu_with_either_adder_passes)
{
    const char *const adders[] = {"hopper", "ampere"};
    for (int i = 0; i < COUNT_OF(adders); i++) {
        json_t *report = json_parse_or_fail(shell_ok("MINX_EMULATED_ADDER=%s " PROBE "--json", adders[i]).out);
        cr_expect(json_is_true(json_at(report, "passed")));
        cr_expect_str_eq(TEXT_AT(report, "adder"), adders[i]);
        expect_all(report, "mma", "verdict", "identical");
        expect_all(report, "cublas", "f32.verdict", "identical");
        expect_all(report, "cublas", "bf16.verdict", "identical");
    }
}

Test(audit_probe, every_class_shows_another_adder_and_names_it)
{
    ShellRun run = shell_run("MINX_EMULATED_FAULT=adder " PROBE "--json");
    expect_exit(run, 1, "mma differs from the model of the hopper adder");
    json_t *report = json_parse_or_fail(run.out);
    expect_all(report, "mma", "matching_adder", "ampere");
    expect_all(report, "cublas", "f32.verdict", "identical");
    cr_expect_str_neq(TEXT_AT(report, "mma.0.examples.0.gpu"), TEXT_AT(report, "mma.0.examples.0.model"));

    run = shell_run("MINX_EMULATED_FAULT=adder " PROBE "--only mma");
    EXPECT_CONTAINS(run.out, "differ; the ampere adder matches");
    EXPECT_CONTAINS(run.out, TEXT_AT(report, "mma.0.examples.0.a"));
    EXPECT_CONTAINS(run.out, TEXT_AT(report, "mma.0.examples.0.gpu"));
}

Test(audit_probe, split_k_shows_in_every_matmul_and_in_bf16_too)
{
    ShellRun run = shell_run("MINX_EMULATED_FAULT=split " PROBE "--only cublas --json");
    expect_exit(run, 1, "does not give the chain's bits");
    json_t *report = json_parse_or_fail(run.out);
    expect_all(report, "cublas", "f32.verdict", "differs");
    expect_all(report, "cublas", "bf16.verdict", "differs");
    cr_expect_str_eq(TEXT_AT(report, "cublas.0.f32.example.chain"), TEXT_AT(report, "cublas.0.f32.example.model"));
    cr_expect_str_neq(TEXT_AT(report, "cublas.0.f32.example.chain"), TEXT_AT(report, "cublas.0.f32.example.cublas"));
}

Test(audit_probe, what_is_missing_is_named)
{
    ShellRun run = shell_run("MINX_EMULATED_FAULT=heuristic " PROBE "--only cublas --json");
    expect_exit(run, 1, "does not give the chain's bits");
    expect_all(json_parse_or_fail(run.out), "cublas", "bf16.verdict", "no_algorithm");
    expect_exit(shell_run(PROBE "--device cpu"), 2, "need a GPU");
    shell_ok("mkdir empty && touch empty/libcublasLt.so.13");
    expect_exit(shell_run(PROBE "--cuda-libraries empty"), 2, "cuBLASLt cannot be probed");
}
