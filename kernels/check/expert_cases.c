#include "kernels/check/cases.h"
#include "kernels/common/moe.h"
#include "kernels/reference/reference.h"

/* Some tokens' choices, grouped for one rank's experts. */
typedef struct {
    Tensor tokens;
    PartitionedAxis experts;
    Range held;
    Tensor choices, places;
    ExpertGroups groups;
    int64_t capacity;
} Mixture;

static Tensor integers_on_host(Bench *bench, Tensor like, int64_t columns)
{
    Tensor integers = tensor_shape_like(like, DTYPE_I32, columns);
    integers.data = POOL_NEW(bench->pool, int32_t, tensor_numel(integers));
    return integers;
}

/* Low experts may be far more popular than the rest, so that groups are long and empty side by side. */
static Tensor choices_draw(Bench *bench, Tensor tokens, int64_t experts, int64_t most)
{
    Tensor choices = integers_on_host(bench, tokens, rng_integer(&bench->rng, 1, min_i64(experts, most)));
    int64_t popular = chance(bench, 3) ? max_i64(choices.columns, experts / 2) : experts;
    for (int64_t token = 0; token < tokens.rows; token++)
        for (int32_t e = 0, taken = 0; taken < choices.columns; e++)
            if (rng_integer(&bench->rng, 1, popular - e) <= choices.columns - taken)
                choice_row(choices, token)[taken++] = e;
    return choices;
}

static Mixture mixture_draw(Bench *bench, Tensor tokens, int64_t most_experts, int64_t most_choices)
{
    Mixture mixture = {tokens, axis_draw(bench, 1, 16)};
    mixture.experts.extents[0] = rng_integer(&bench->rng, 1, most_experts);
    /* A rank without experts has only its empty sums to check. */
    if (!leaves_range(mixture.experts.leaves, mixture.experts.extents[0]).count && bench->config.seed % 4)
        mixture.experts.leaves.owned = (Range){0, mixture.experts.leaves.total};
    Range held = mixture.held = leaves_range(mixture.experts.leaves, mixture.experts.extents[0]);
    Tensor choices = choices_draw(bench, tokens, mixture.experts.extents[0], most_choices);
    Tensor bounds = tensor_shape(DTYPE_I32, held.count * gradient_block_count(tokens) + 1, 1);
    MoeSortTokensArgs args = {.groups = {integers_on_host(bench, bounds, 1), held.count, gradient_block_count(tokens)},
                              .row_map = integers_on_host(bench, tokens, choices.columns),
                              .topk_ids = choices,
                              .first_expert = held.first};
    reference_group(NULL, &args);
    mixture.choices = bench_given(bench, choices, choices.data);
    mixture.places = bench_given(bench, args.row_map, args.row_map.data);
    mixture.groups = args.groups;
    mixture.groups.offsets = bench_given(bench, bounds, args.groups.offsets.data);
    mixture.capacity = tokens.rows * min_i64(choices.columns, max_i64(1, held.count));
    return mixture;
}

static Tensor floats_for(Bench *bench, Tensor tokens, int64_t columns, double least, double most)
{
    Tensor floats = bench_state(bench, tokens.rows, columns, least, most);
    floats.length = tokens.length;
    return floats;
}

static Routing routing_draw(Bench *bench, Tensor tokens)
{
    Routing routing = {.scoring = bench->config.seed % 2 ? SCORING_SIGMOID : SCORING_SOFTMAX};
    routing.scores = floats_for(bench, tokens, bench_size(bench, bench->config.brief ? 40 : 100), 0, 1);
    Tensor choices = choices_draw(bench, tokens, routing.scores.columns, chance(bench, 8) ? 40 : 4);
    routing.topk_ids = bench_given(bench, choices, choices.data);
    routing.topk_weights = floats_for(bench, tokens, choices.columns, 0, 1);
    return routing;
}

static Tensor targets_draw(Bench *bench, Tensor tokens)
{
    return bench_indices(bench, tokens.rows, IGNORE_INDEX, IGNORE_INDEX + 3);
}

/* Large logits saturate, and so tie. */
void route_forward_case(Bench *bench)
{
    Tensor tokens = tensor_shape(DTYPE_F32, bench_size(bench, 20), 1);
    RouterForwardArgs args = {routing_draw(bench, tokens)};
    double scale = chance(bench, 3) ? 400 : 3;
    args.logits = floats_for(bench, tokens, args.routing.scores.columns, -scale, scale);
    if (chance(bench, 2))
        args.bias = bench_state(bench, args.logits.columns, 1, -1, 1);
    kernel_route_forward(bench->backend, &args);
}

void route_backward_case(Bench *bench)
{
    Tensor tokens = tensor_shape(DTYPE_F32, bench_size(bench, 20), 1);
    RouterBackwardArgs args = {.routing = routing_draw(bench, tokens)};
    args.d_logits = activations_draw(bench, tokens, args.routing.scores.columns, 1);
    args.d_topk_weights = floats_for(bench, tokens, args.routing.topk_weights.columns, -1, 1);
    if (chance(bench, 2))
        args.d_prior = floats_for(bench, tokens, args.d_logits.columns, -1, 1);
    kernel_route_backward(bench->backend, &args);
}

void tally_case(Bench *bench)
{
    Tensor tokens = tokens_draw(bench, 100);
    Routing routing = routing_draw(bench, tokens);
    MoeCountTokensArgs args = {bench_integers(bench, tokens.rows / tokens.length, routing.scores.columns, 20),
                               routing.topk_ids};
    args.targets = targets_draw(bench, tokens);
    kernel_tally(bench->backend, &args);
}

void balance_case(Bench *bench)
{
    Tensor tokens = tokens_draw(bench, 4);
    Tensor shape = tensor_shape(DTYPE_I64, tokens.rows / tokens.length, bench_size(bench, 100));
    int64_t *counts = POOL_NEW(bench->pool, int64_t, tensor_numel(shape));
    for (int64_t i = 0; i < tensor_numel(shape); i++)
        counts[i] = rng_integer(&bench->rng, 1, (int64_t)1 << 26);
    LoadBalancingLossArgs args = {.counts = bench_given(bench, shape, counts), .scale = 0.3f};
    args.losses = floats_for(bench, tokens, 1, 0, 1);
    args.d_logits = floats_for(bench, tokens, shape.columns, 0, 1);
    args.probabilities = floats_for(bench, tokens, shape.columns, 0, 1);
    args.targets = targets_draw(bench, tokens);
    kernel_balance(bench->backend, &args);
}

void group_case(Bench *bench)
{
    bool many = bench->config.seed % 8 == 7;
    Mixture mixture = mixture_draw(bench, tokens_draw(bench, many ? 4 : 600), many ? 300 : 12, 4);
    MoeSortTokensArgs args = {
        .groups = mixture.groups, .topk_ids = mixture.choices, .first_expert = mixture.held.first};
    args.groups.offsets = bench_indices(bench, args.groups.offsets.rows, 0, 99);
    Tensor zeros = integers_on_host(bench, mixture.tokens, args.topk_ids.columns);
    args.row_map = bench_given(bench, zeros, zeros.data);
    kernel_group(bench->backend, &args);
}

void dispatch_case(Bench *bench)
{
    Mixture mixture = mixture_draw(bench, tensor_shape(DTYPE_F32, bench_size(bench, 20), 1), 12, 4);
    MoeDispatchArgs args = {.x = activations_draw(bench, mixture.tokens, bench_width(bench, 600), 1),
                            .row_map = mixture.places};
    args.routed = bench_floats(bench, mixture.capacity, args.x.columns, 1);
    if (bench->config.seed % 4 != 2) {
        args.topk_weights = floats_for(bench, mixture.tokens, args.row_map.columns, 0, 1);
        args.d_topk_weights = bench_statistics(bench, mixture.tokens.rows, args.row_map.columns, 0, 1);
        args.expert_outputs = bench_floats(bench, mixture.capacity, args.x.columns, 1);
    }
    kernel_dispatch(bench->backend, &args);
}

void combine_case(Bench *bench)
{
    Mixture mixture = mixture_draw(bench, tensor_shape(DTYPE_F32, bench_size(bench, 12), 1), 30, 8);
    MoeCombineArgs args = {.row_map = mixture.places, .topk_ids = mixture.choices, .experts = mixture.experts};
    args.out = activations_draw(bench, mixture.tokens, bench_width(bench, chance(bench, 6) ? 9000 : 200), 1);
    args.routed = bench_floats(bench, mixture.capacity, args.out.columns, 1);
    if (!chance(bench, 3))
        args.topk_weights = floats_for(bench, mixture.tokens, args.row_map.columns, 0, 1);
    kernel_combine(bench->backend, &args);
}

/* The reference of fast numerics has rows in place of panels, and rows have no padding between the experts. */
static Tensor stack_draw(Bench *bench, DType dtype, int64_t experts, int64_t rows, int64_t columns)
{
    int64_t padded = round_up(rows, PANEL_ROWS);
    Tensor stack = bench_panels(bench, dtype, experts * padded, columns);
    for (int64_t expert = 1; !stack.in_panels && expert < experts; expert++)
        memmove(float_row(stack, expert * rows), float_row(stack, expert * padded),
                (size_t)(rows * columns) * sizeof(float));
    return stack;
}

/* The weights lie in panels if there is a `panel_type`. */
static void experts_multiply(Bench *bench, int64_t tokens, int64_t most_depth, bool transposed, const DType *panel_type)
{
    Mixture mixture = mixture_draw(bench, tensor_shape(DTYPE_F32, tokens, 1), bench->config.brief ? 2 : 5, 2);
    int64_t columns = bench_width(bench, 140);
    int64_t depth = bench_width(bench, most_depth);
    int64_t experts = mixture.held.count;
    if (!experts)
        return;
    GroupedMatmulArgs args = {.b_transposed = transposed, .groups = mixture.groups};
    args.out = bench_floats(bench, mixture.capacity, columns, 1);
    args.a = bench_floats(bench, mixture.capacity, depth, 1);
    args.expert_weights = panel_type   ? stack_draw(bench, *panel_type, experts, columns, depth)
                          : transposed ? bench_floats(bench, experts * columns, depth, 1)
                                       : bench_floats(bench, experts * depth, columns, 1);
    kernel_expert_matmul(bench->backend, &args);
}

/* The rows of training or of a prompt, and then those of decoding. */
void expert_matmul_case(Bench *bench)
{
    int64_t form = (bench->config.seed + bench->config.seed / 3) % 3;
    bool deep = bench->config.seed % 7 == 6;
    PanelTypes types = panel_types_draw(bench);
    const DType *drawn = types.count ? &types.items[bench->config.seed / 2 % types.count] : NULL;
    experts_multiply(bench, bench_size(bench, deep ? 40 : 300), deep ? 700 : 80, form > 0, form == 2 ? drawn : NULL);
    if (bench->config.fast)
        experts_multiply(bench, bench_size(bench, 12), 600, true, NULL);
    for (int i = 0; i < types.count; i++)
        experts_multiply(bench, bench_size(bench, 12), 600, true, &types.items[i]);
}

void expert_gradient_case(Bench *bench)
{
    Mixture mixture =
        mixture_draw(bench, tokens_draw(bench, bench->config.brief ? 41 : 400), bench->config.brief ? 2 : 4, 2);
    int64_t rows = bench_width(bench, 140);
    int64_t columns = bench_width(bench, min_i64(280, 4000000 / max_i64(1, mixture.capacity) / rows));
    if (!mixture.held.count)
        return;
    GroupedWeightGradientArgs args = {.accumulator = bench_sink(bench, mixture.held.count * rows, columns),
                                      .groups = mixture.groups};
    args.d_out = bench_floats(bench, mixture.capacity, rows, chance(bench, 4) ? 100 : 1);
    args.x = bench_floats(bench, mixture.capacity, columns, 1);
    args.overwrites = bench_overwrites(bench, args.accumulator);
    kernel_expert_gradient(bench->backend, &args);
}
