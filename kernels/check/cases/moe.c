/* Cases for the router, the load-balancing loss, and the dispatch and combine of a MoE layer. */
#include "kernels/common/moe.h"
#include "kernels/check/cases/cases.h"
#include "kernels/reference/reference.h"

static Tensor integers_on_host(KernelFixture *fixture, Tensor like, int64_t columns)
{
    Tensor integers = tensor_shape_like(like, DTYPE_I32, columns);
    integers.data = POOL_NEW(fixture->pool, int32_t, tensor_numel(integers));
    return integers;
}

/* Low experts may be far more popular than the rest, so that groups are long and empty side by side. */
static Tensor topk_ids_draw(KernelFixture *fixture, Tensor tokens, int64_t experts, int64_t max)
{
    Tensor topk_ids = integers_on_host(fixture, tokens, rng_integer(&fixture->rng, 1, min_i64(experts, max)));
    int64_t popular = one_in(fixture, 3) ? max_i64(topk_ids.columns, experts / 2) : experts;
    for (int64_t token = 0; token < tokens.rows; token++)
        for (int32_t e = 0, taken = 0; taken < topk_ids.columns; e++)
            if (rng_integer(&fixture->rng, 1, popular - e) <= topk_ids.columns - taken)
                topk_row(topk_ids, token)[taken++] = e;
    return topk_ids;
}

MoeCase moe_case_draw(KernelFixture *fixture, Tensor tokens, int64_t max_experts, int64_t max_top_k)
{
    MoeCase moe = {tokens, axis_draw(fixture, 1, 16)};
    moe.experts.extents[0] = rng_integer(&fixture->rng, 1, max_experts);
    /* A rank without experts has only its empty sums to check. */
    if (!leaves_range(moe.experts.leaves, moe.experts.extents[0]).count && fixture->config.seed % 4)
        moe.experts.leaves.owned = (Range){0, moe.experts.leaves.total};
    Range local_experts = leaves_range(moe.experts.leaves, moe.experts.extents[0]);
    moe.local_experts = local_experts;
    Tensor topk_ids = topk_ids_draw(fixture, tokens, moe.experts.extents[0], max_top_k);
    Tensor offsets = tensor_shape(DTYPE_I32, local_experts.count * gradient_block_count(tokens) + 1, 1);
    MoeSortTokensArgs args = {
        .groups = {integers_on_host(fixture, offsets, 1), local_experts.count, gradient_block_count(tokens)},
        .row_map = integers_on_host(fixture, tokens, topk_ids.columns),
        .topk_ids = topk_ids,
        .first_expert = local_experts.first};
    reference_moe_sort_tokens(NULL, &args);
    moe.topk_ids = fixture_upload(fixture, topk_ids, topk_ids.data);
    moe.row_map = fixture_upload(fixture, args.row_map, args.row_map.data);
    moe.groups = args.groups;
    moe.groups.offsets = fixture_upload(fixture, offsets, args.groups.offsets.data);
    moe.capacity = tokens.rows * min_i64(topk_ids.columns, max_i64(1, local_experts.count));
    return moe;
}

static Tensor floats_for(KernelFixture *fixture, Tensor tokens, int64_t columns, double min, double max)
{
    Tensor floats = fixture_fp32_exact(fixture, tokens.rows, columns, min, max);
    floats.length = tokens.length;
    return floats;
}

static Routing routing_draw(KernelFixture *fixture, Tensor tokens)
{
    Routing routing = {.scoring = fixture->config.seed % 2 ? SCORING_SIGMOID : SCORING_SOFTMAX};
    routing.scores = floats_for(fixture, tokens, fixture_size(fixture, fixture->config.brief ? 40 : 100), 0, 1);
    Tensor topk_ids = topk_ids_draw(fixture, tokens, routing.scores.columns, one_in(fixture, 8) ? 40 : 4);
    routing.topk_ids = fixture_upload(fixture, topk_ids, topk_ids.data);
    routing.topk_weights = floats_for(fixture, tokens, topk_ids.columns, 0, 1);
    return routing;
}

static Tensor targets_draw(KernelFixture *fixture, Tensor tokens)
{
    return fixture_indices(fixture, tokens.rows, IGNORE_INDEX, IGNORE_INDEX + 3);
}

/* Large logits saturate, and so tie. */
void router_forward_case(KernelFixture *fixture)
{
    Tensor tokens = tensor_shape(DTYPE_F32, fixture_size(fixture, 20), 1);
    RouterForwardArgs args = {routing_draw(fixture, tokens)};
    double scale = one_in(fixture, 3) ? 400 : 3;
    args.logits = floats_for(fixture, tokens, args.routing.scores.columns, -scale, scale);
    if (one_in(fixture, 2))
        args.bias = fixture_fp32_exact(fixture, args.logits.columns, 1, -1, 1);
    kernel_router_forward(fixture->backend, &args);
}

void router_backward_case(KernelFixture *fixture)
{
    Tensor tokens = tensor_shape(DTYPE_F32, fixture_size(fixture, 20), 1);
    RouterBackwardArgs args = {.routing = routing_draw(fixture, tokens)};
    args.d_logits = activations_draw(fixture, tokens, args.routing.scores.columns, 1);
    args.d_topk_weights = floats_for(fixture, tokens, args.routing.topk_weights.columns, -1, 1);
    if (one_in(fixture, 2))
        args.d_prior = floats_for(fixture, tokens, args.d_logits.columns, -1, 1);
    kernel_router_backward(fixture->backend, &args);
}

void moe_count_tokens_case(KernelFixture *fixture)
{
    Tensor tokens = tokens_draw(fixture, 100);
    Routing routing = routing_draw(fixture, tokens);
    MoeCountTokensArgs args = {fixture_integers(fixture, tokens.rows / tokens.length, routing.scores.columns, 20),
                               routing.topk_ids};
    args.targets = targets_draw(fixture, tokens);
    kernel_moe_count_tokens(fixture->backend, &args);
}

void load_balancing_loss_case(KernelFixture *fixture)
{
    Tensor tokens = tokens_draw(fixture, 4);
    Tensor shape = tensor_shape(DTYPE_I64, tokens.rows / tokens.length, fixture_size(fixture, 100));
    int64_t *counts = POOL_NEW(fixture->pool, int64_t, tensor_numel(shape));
    for (int64_t i = 0; i < tensor_numel(shape); i++)
        counts[i] = rng_integer(&fixture->rng, 1, (int64_t)1 << 26);
    LoadBalancingLossArgs args = {.counts = fixture_upload(fixture, shape, counts), .scale = 0.3f};
    args.losses = floats_for(fixture, tokens, 1, 0, 1);
    args.d_logits = floats_for(fixture, tokens, shape.columns, 0, 1);
    args.probabilities = floats_for(fixture, tokens, shape.columns, 0, 1);
    args.targets = targets_draw(fixture, tokens);
    kernel_load_balancing_loss(fixture->backend, &args);
}

void moe_sort_tokens_case(KernelFixture *fixture)
{
    bool many = fixture->config.seed % 8 == 7;
    MoeCase moe = moe_case_draw(fixture, tokens_draw(fixture, many ? 4 : 600), many ? 300 : 12, 4);
    MoeSortTokensArgs args = {.groups = moe.groups, .topk_ids = moe.topk_ids, .first_expert = moe.local_experts.first};
    args.groups.offsets = fixture_indices(fixture, args.groups.offsets.rows, 0, 99);
    Tensor zeros = integers_on_host(fixture, moe.tokens, args.topk_ids.columns);
    args.row_map = fixture_upload(fixture, zeros, zeros.data);
    kernel_moe_sort_tokens(fixture->backend, &args);
}

void moe_dispatch_case(KernelFixture *fixture)
{
    MoeCase moe = moe_case_draw(fixture, tensor_shape(DTYPE_F32, fixture_size(fixture, 20), 1), 12, 4);
    MoeDispatchArgs args = {.x = activations_draw(fixture, moe.tokens, fixture_width(fixture, 600), 1),
                            .row_map = moe.row_map};
    args.routed = fixture_activations(fixture, moe.capacity, args.x.columns, 1);
    if (fixture->config.seed % 4 != 2) {
        args.topk_weights = floats_for(fixture, moe.tokens, args.row_map.columns, 0, 1);
        args.d_topk_weights = fixture_fp32(fixture, moe.tokens.rows, args.row_map.columns, 0, 1);
        args.expert_outputs = fixture_activations(fixture, moe.capacity, args.x.columns, 1);
    }
    kernel_moe_dispatch(fixture->backend, &args);
}

void moe_combine_case(KernelFixture *fixture)
{
    MoeCase moe = moe_case_draw(fixture, tensor_shape(DTYPE_F32, fixture_size(fixture, 12), 1), 30, 8);
    MoeCombineArgs args = {.row_map = moe.row_map, .topk_ids = moe.topk_ids, .experts = moe.experts};
    args.out = activations_draw(fixture, moe.tokens, fixture_width(fixture, one_in(fixture, 6) ? 9000 : 200), 1);
    args.routed = fixture_activations(fixture, moe.capacity, args.out.columns, 1);
    if (!one_in(fixture, 3))
        args.topk_weights = floats_for(fixture, moe.tokens, args.row_map.columns, 0, 1);
    kernel_moe_combine(fixture->backend, &args);
}
