/* minx-audit roofline: what it counts, and that every case runs. No time is judged. */
#include <math.h>

#include "tests/launch/support/shell.h"

SHELL_SUITE(audit_roofline);

#define ROOFLINE "minx-audit roofline --tiny "

static json_t *row_find(json_t *report, const char *workload, const char *kernel)
{
    size_t index = 0;
    json_t *row = NULL;
    json_array_foreach (json_at(report, "kernels"), index, row) {
        if (strcmp(TEXT_AT(row, "workload"), workload) == 0 && strcmp(TEXT_AT(row, "kernel"), kernel) == 0)
            return row;
    }
    cr_assert_fail("there is no row for %s in %s", kernel, workload);
    return NULL;
}

/* These are the sizes of the tiny model and its workloads. */
enum {
    HIDDEN = 48,
    INTERMEDIATE = 40,
    GATE_AND_UP = 2 * INTERMEDIATE,
    Q_WIDTH = 2 * 32,             /* 2 heads of 32 */
    QKV_WIDTH = Q_WIDTH + 2 * 32, /* and 1 KV head */
    TOP_K = 2,
    TOKENS = 2 * 12, /* in training */
    CAUSAL_PAIRS = 2 * (12 * 13 / 2),
    DECODING_PAIRS = 3 * 20,
    FP32_BYTES = 4,
    BF16_BYTES = 2,
};
#define H100_BYTES_PER_SECOND 3.35e12

Test(audit_roofline, work_is_counted_as_by_hand_and_set_against_the_profile)
{
    json_t *report = json_parse_or_fail(shell_ok(ROOFLINE "--hardware h100 --json").out);
    json_t *up = row_find(report, "tiny training 2 x 12", "matmul up");
    cr_expect_eq(NUMBER_AT(up, "flops"), 2 * TOKENS * GATE_AND_UP * HIDDEN);
    cr_expect_eq(NUMBER_AT(up, "bytes"), FP32_BYTES * (TOKENS * HIDDEN + GATE_AND_UP * HIDDEN + TOKENS * GATE_AND_UP));
    cr_expect_str_eq(TEXT_AT(up, "bound"), "bytes");
    cr_expect_float_eq(NUMBER_AT(up, "share") * NUMBER_AT(up, "seconds") * H100_BYTES_PER_SECOND,
                       NUMBER_AT(up, "bytes"), 1e-3);
    cr_expect_eq(NUMBER_AT(row_find(report, "tiny training 2 x 12", "attention_forward"), "flops"),
                 4 * Q_WIDTH * CAUSAL_PAIRS);
    cr_expect_eq(NUMBER_AT(row_find(report, "tiny decoding 3 x 20", "attention_forward"), "flops"),
                 4 * Q_WIDTH * DECODING_PAIRS);

    /* One token reads 2 of the 4 experts. Each has its 80 rows padded to 3 panels, with an fp32 scale for each row. */
    json_t *experts = row_find(report, "tiny MoE decoding 1 x 20", "expert_matmul up, int8");
    cr_expect_eq(NUMBER_AT(experts, "bytes"),
                 TOP_K * 3 * 32 * (HIDDEN + FP32_BYTES) + FP32_BYTES * TOP_K * (HIDDEN + GATE_AND_UP));
}

Test(audit_roofline, flops_bound_a_matmul_where_memory_is_fast)
{
    text_put("slow.yaml", "{name: slow, device: cpu, ranks_per_node: 1, memory: 1GiB, compute: {exact: 1e6},\n"
                          " memory_bandwidth: 1e12, links: {node: {bandwidth: 1e9}, network: {bandwidth: 1e9}}}\n");
    json_t *row = json_at(json_parse_or_fail(shell_ok(ROOFLINE "--hardware slow.yaml --only 'matmul qkv' --json").out),
                          "kernels.0");
    cr_expect_str_eq(TEXT_AT(row, "bound"), "flops");
    cr_expect_float_eq(NUMBER_AT(row, "share") * NUMBER_AT(row, "seconds") * 1e6, 2 * TOKENS * QKV_WIDTH * HIDDEN,
                       1e-3);
}

Test(audit_roofline, every_case_runs_on_a_gpu_in_both_numerics)
{
    size_t rows = json_array_size(json_at(json_parse_or_fail(shell_ok(ROOFLINE "--json").out), "kernels"));
    shell_emulate_gpus("0");
    const char *const numerics[] = {"exact", "fast"};
    for (int i = 0; i < COUNT_OF(numerics); i++) {
        json_t *report = json_parse_or_fail(shell_ok(ROOFLINE "--json --numerics %s", numerics[i]).out);
        cr_expect_str_eq(TEXT_AT(report, "hardware.device"), "cuda");
        cr_expect_eq(json_array_size(json_at(report, "kernels")), rows);
        cr_expect_eq(NUMBER_AT(row_find(report, "tiny training 2 x 12", "copy"), "bytes"),
                     (i ? BF16_BYTES : FP32_BYTES) * 2 * TOKENS * INTERMEDIATE);
    }
}

Test(audit_roofline, it_goes_on_after_skipped_rows_and_notes_each_as_it_starts)
{
    ShellRun run = shell_ok(ROOFLINE "--only attention_forward --skip 1 --events events");
    cr_expect(strstr(run.out, "tiny decoding") && !strstr(run.out, "tiny training"), "%s", run.out);
    cr_expect_str_eq(TEXT_AT(json_parse_or_fail(shell_ok("head -1 events").out), "event"), "started");
    cr_expect_gt(NUMBER_AT(json_parse_or_fail(shell_ok("tail -n +2 events").out), "seconds"), 0.0);
    expect_exit(shell_run(ROOFLINE "--only nothing"), 2, "holds 'nothing'");
    expect_exit(shell_run(ROOFLINE "--numerics fast"), 2, "it needs a GPU");
}
