/* Timed cases of a MoE layer, in which each token takes its experts at random. */
#include "kernels/common/moe.h"

#include "launch/audit/roofline/cases.h"

typedef struct {
    MoeSortTokensArgs grouped;
    int64_t routed_rows;
    int64_t chosen_experts; /* whose weights are read */
} Mixture;

static Mixture mixture_prepare(Rig *rig)
{
    const ModelShape *model = rig->workload.model;
    Tensor choices = rig_tokens_shape(rig, DTYPE_I32, model->top_k);
    choices.data = POOL_NEW(rig->pool, int32_t, tensor_numel(choices));
    bool chosen[MAX_EXPERTS] = {0};
    Mixture mixture = {.routed_rows = tensor_numel(choices)};
    for (int64_t token = 0; token < choices.rows; token++) {
        for (int32_t expert = 0, taken = 0; taken < choices.columns; expert++) {
            if (rig_draw(rig, model->experts - expert) >= choices.columns - taken)
                continue;
            choice_row(choices, token)[taken++] = expert;
            mixture.chosen_experts += !chosen[expert];
            chosen[expert] = true;
        }
    }
    MoeSortTokensArgs *args = &mixture.grouped;
    args->groups = (ExpertGroups){.experts = model->experts, .blocks = gradient_block_count(choices)};
    args->groups.offsets =
        arena_alloc_tensor(rig->arena, tensor_shape(DTYPE_I32, model->experts * gradient_block_count(choices) + 1, 1));
    args->row_map = arena_alloc_tensor(rig->arena, choices);
    args->topk_ids = rig_given(rig, choices, choices.data);
    kernel_group(rig->backend, args);
    return mixture;
}

static Tensor routed_prepare(Rig *rig, const Mixture *mixture, int64_t columns)
{
    return rig_tensor(rig, tensor_shape(rig->numerics.activation, mixture->routed_rows, columns), TRAFFIC_ONCE, -1.0f,
                      1.0f);
}

void route_prepare(Rig *rig, const TimedCase *timed)
{
    const ModelShape *model = rig->workload.model;
    RouterForwardArgs args = {.logits = rig_tokens(rig, DTYPE_F32, model->experts)};
    args.routing.scores = rig_tokens(rig, DTYPE_F32, model->experts);
    args.routing.topk_weights = rig_tokens(rig, DTYPE_F32, model->top_k);
    args.routing.topk_ids = arena_alloc_tensor(rig->arena, rig_tokens_shape(rig, DTYPE_I32, model->top_k));
    rig_route_forward(rig, &args);
}

void group_prepare(Rig *rig, const TimedCase *timed)
{
    MoeSortTokensArgs args = mixture_prepare(rig).grouped;
    rig->bytes = (double)(2 * tensor_bytes(args.topk_ids) + tensor_bytes(args.groups.offsets));
    rig_group(rig, &args);
}

void dispatch_prepare(Rig *rig, const TimedCase *timed)
{
    Mixture mixture = mixture_prepare(rig);
    MoeDispatchArgs args = {.x = rig_activations(rig, rig->workload.model->hidden_size),
                            .row_map = mixture.grouped.row_map};
    args.routed = routed_prepare(rig, &mixture, args.x.columns);
    rig_dispatch(rig, &args);
}

void combine_prepare(Rig *rig, const TimedCase *timed)
{
    const ModelShape *model = rig->workload.model;
    Mixture mixture = mixture_prepare(rig);
    MoeCombineArgs args = {.row_map = mixture.grouped.row_map,
                           .topk_ids = mixture.grouped.topk_ids,
                           .experts = partitioned_axis_whole(model->experts)};
    args.out = rig_activations(rig, model->hidden_size);
    args.routed = routed_prepare(rig, &mixture, model->hidden_size);
    args.topk_weights = rig_tokens(rig, DTYPE_F32, model->top_k);
    rig_combine(rig, &args);
}

static void product_prepare(Rig *rig, const TimedCase *timed, bool forward)
{
    const ModelShape *model = rig->workload.model;
    MatrixShape weight = matrix_shape(model, timed->matrix);
    Mixture mixture = mixture_prepare(rig);
    GroupedMatmulArgs args = {.b_transposed = forward, .groups = mixture.grouped.groups};
    args.expert_weights = weights_prepare(rig, timed, model->experts);
    rig->bytes *= (double)mixture.chosen_experts / (double)model->experts;
    args.out = routed_prepare(rig, &mixture, forward ? weight.outputs : weight.inputs);
    args.a = routed_prepare(rig, &mixture, forward ? weight.inputs : weight.outputs);
    rig->flops = 2.0 * (double)(mixture.routed_rows * weight.outputs * weight.inputs);
    rig_expert_matmul(rig, &args);
}

void expert_forward_prepare(Rig *rig, const TimedCase *timed)
{
    product_prepare(rig, timed, true);
}

void expert_input_gradient_prepare(Rig *rig, const TimedCase *timed)
{
    product_prepare(rig, timed, false);
}

void expert_gradient_prepare(Rig *rig, const TimedCase *timed)
{
    const ModelShape *model = rig->workload.model;
    MatrixShape weight = matrix_shape(model, timed->matrix);
    Mixture mixture = mixture_prepare(rig);
    GroupedWeightGradientArgs args = {.accumulator = gradients_prepare(rig, timed, model->experts),
                                      .groups = mixture.grouped.groups};
    args.d_out = routed_prepare(rig, &mixture, weight.outputs);
    args.x = routed_prepare(rig, &mixture, weight.inputs);
    rig->flops = 2.0 * (double)(mixture.routed_rows * weight.outputs * weight.inputs);
    rig_expert_gradient(rig, &args);
}
