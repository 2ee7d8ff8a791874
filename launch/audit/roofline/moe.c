/* Timed cases of a MoE layer, in which each token takes its experts at random. */
#include "kernels/common/moe.h"

#include "launch/audit/roofline/cases.h"

typedef struct {
    MoeSortTokensArgs sort_args;
    int64_t routed_rows;
    int64_t chosen_experts; /* only their weights are read */
} SortedTokens;

static SortedTokens sorted_tokens_prepare(KernelBenchmark *benchmark)
{
    const ModelShape *model = benchmark->workload.model;
    Tensor topk_ids = benchmark_tokens_shape(benchmark, DTYPE_I32, model->top_k);
    topk_ids.data = POOL_NEW(benchmark->pool, int32_t, tensor_numel(topk_ids));
    bool chosen[MAX_EXPERTS] = {0};
    SortedTokens sorted = {.routed_rows = tensor_numel(topk_ids)};
    for (int64_t token = 0; token < topk_ids.rows; token++) {
        for (int32_t expert = 0, taken = 0; taken < topk_ids.columns; expert++) {
            if (benchmark_draw(benchmark, model->experts - expert) >= topk_ids.columns - taken)
                continue;
            topk_row(topk_ids, token)[taken++] = expert;
            if (!chosen[expert])
                sorted.chosen_experts++;
            chosen[expert] = true;
        }
    }
    MoeSortTokensArgs *args = &sorted.sort_args;
    args->groups = (ExpertGroups){.experts = model->experts, .blocks = gradient_block_count(topk_ids)};
    args->groups.offsets = arena_alloc_tensor(
        benchmark->arena, tensor_shape(DTYPE_I32, model->experts * gradient_block_count(topk_ids) + 1, 1));
    args->row_map = arena_alloc_tensor(benchmark->arena, topk_ids);
    args->topk_ids = benchmark_upload(benchmark, topk_ids, topk_ids.data);
    kernel_moe_sort_tokens(benchmark->backend, args);
    return sorted;
}

static Tensor routed_prepare(KernelBenchmark *benchmark, const SortedTokens *sorted, int64_t columns)
{
    return benchmark_tensor(benchmark, tensor_shape(benchmark->numerics.activation, sorted->routed_rows, columns),
                            TRAFFIC_ONCE, -1.0f, 1.0f);
}

void router_prepare(KernelBenchmark *benchmark, const TimedCase *timed)
{
    const ModelShape *model = benchmark->workload.model;
    RouterForwardArgs args = {.logits = benchmark_token_tensor(benchmark, DTYPE_F32, model->experts)};
    args.routing.scores = benchmark_token_tensor(benchmark, DTYPE_F32, model->experts);
    args.routing.topk_weights = benchmark_token_tensor(benchmark, DTYPE_F32, model->top_k);
    args.routing.topk_ids =
        arena_alloc_tensor(benchmark->arena, benchmark_tokens_shape(benchmark, DTYPE_I32, model->top_k));
    benchmark_router_forward(benchmark, &args);
}

void sort_tokens_prepare(KernelBenchmark *benchmark, const TimedCase *timed)
{
    MoeSortTokensArgs args = sorted_tokens_prepare(benchmark).sort_args;
    benchmark->bytes = (double)(2 * tensor_bytes(args.topk_ids) + tensor_bytes(args.groups.offsets));
    benchmark_moe_sort_tokens(benchmark, &args);
}

void dispatch_prepare(KernelBenchmark *benchmark, const TimedCase *timed)
{
    SortedTokens sorted = sorted_tokens_prepare(benchmark);
    MoeDispatchArgs args = {.x = benchmark_activations(benchmark, benchmark->workload.model->hidden_size),
                            .row_map = sorted.sort_args.row_map};
    args.routed = routed_prepare(benchmark, &sorted, args.x.columns);
    benchmark_moe_dispatch(benchmark, &args);
}

void combine_prepare(KernelBenchmark *benchmark, const TimedCase *timed)
{
    const ModelShape *model = benchmark->workload.model;
    SortedTokens sorted = sorted_tokens_prepare(benchmark);
    MoeCombineArgs args = {.row_map = sorted.sort_args.row_map,
                           .topk_ids = sorted.sort_args.topk_ids,
                           .experts = partitioned_axis_whole(model->experts)};
    args.out = benchmark_activations(benchmark, model->hidden_size);
    args.routed = routed_prepare(benchmark, &sorted, model->hidden_size);
    args.topk_weights = benchmark_token_tensor(benchmark, DTYPE_F32, model->top_k);
    benchmark_moe_combine(benchmark, &args);
}

static void grouped_matmul_prepare(KernelBenchmark *benchmark, const TimedCase *timed, bool forward)
{
    const ModelShape *model = benchmark->workload.model;
    MatrixShape weight = matrix_shape(model, timed->matrix);
    SortedTokens sorted = sorted_tokens_prepare(benchmark);
    GroupedMatmulArgs args = {.b_transposed = forward, .groups = sorted.sort_args.groups};
    args.expert_weights = weights_prepare(benchmark, timed, model->experts);
    benchmark->bytes *= (double)sorted.chosen_experts / (double)model->experts;
    args.out = routed_prepare(benchmark, &sorted, forward ? weight.outputs : weight.inputs);
    args.a = routed_prepare(benchmark, &sorted, forward ? weight.inputs : weight.outputs);
    benchmark->flops = 2.0 * (double)(sorted.routed_rows * weight.outputs * weight.inputs);
    benchmark_grouped_matmul(benchmark, &args);
}

void expert_forward_prepare(KernelBenchmark *benchmark, const TimedCase *timed)
{
    grouped_matmul_prepare(benchmark, timed, true);
}

void expert_input_gradient_prepare(KernelBenchmark *benchmark, const TimedCase *timed)
{
    grouped_matmul_prepare(benchmark, timed, false);
}

void expert_gradient_prepare(KernelBenchmark *benchmark, const TimedCase *timed)
{
    const ModelShape *model = benchmark->workload.model;
    MatrixShape weight = matrix_shape(model, timed->matrix);
    SortedTokens sorted = sorted_tokens_prepare(benchmark);
    GroupedWeightGradientArgs args = {.accumulator = gradients_prepare(benchmark, timed, model->experts),
                                      .groups = sorted.sort_args.groups};
    args.d_out = routed_prepare(benchmark, &sorted, weight.outputs);
    args.x = routed_prepare(benchmark, &sorted, weight.inputs);
    benchmark->flops = 2.0 * (double)(sorted.routed_rows * weight.outputs * weight.inputs);
    benchmark_grouped_weight_gradient(benchmark, &args);
}
