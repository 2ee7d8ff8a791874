/* Tokens on their way to their experts, through them, and back. */
#include "kernels/common/moe.h"
#include "kernels/reference/reference.h"

void reference_group(Backend *backend, const MoeSortTokensArgs *args)
{
    Tensor choices = args->topk_ids;
    Range held = {args->first_expert, args->groups.experts};
    int64_t blocks = args->groups.blocks;
    int32_t *bounds = args->groups.offsets.data;
    const int32_t *chosen = choices.data;
    int32_t *places = args->row_map.data;

    /* A counting sort. Each entry counts its rows, then becomes their end, and is counted back down to their start. */
    memset(bounds, 0, (size_t)tensor_bytes(args->groups.offsets));
    int64_t in_a_sequence = ceil_div(choices.length, GRADIENT_BLOCK_ROWS);
    for (int64_t token = 0; token < choices.rows; token++) {
        int64_t block = token / choices.length * in_a_sequence + token % choices.length / GRADIENT_BLOCK_ROWS;
        for (int64_t i = token * choices.columns; i < (token + 1) * choices.columns; i++) {
            places[i] = range_contains(held, chosen[i]) ? (int32_t)((chosen[i] - held.first) * blocks + block) : -1;
            if (places[i] >= 0)
                bounds[places[i]]++;
        }
    }
    for (int64_t i = 0; i < held.count * blocks; i++)
        bounds[i + 1] += bounds[i];
    for (int64_t i = tensor_numel(choices) - 1; i >= 0; i--)
        if (places[i] >= 0)
            places[i] = --bounds[places[i]];
}

void reference_dispatch(Backend *backend, const MoeDispatchArgs *args)
{
    for (int64_t token = 0; token < args->x.rows; token++) {
        const float *x = float_row(args->x, token);
        for (int64_t j = 0; j < args->row_map.columns; j++) {
            int32_t place = choice_row(args->row_map, token)[j];
            float weight = args->topk_weights.data ? float_row(args->topk_weights, token)[j] : 1.0f;
            for (int64_t i = 0; place >= 0 && i < args->x.columns; i++)
                float_row(args->routed, place)[i] = x[i] * weight;
            if (args->d_topk_weights.data)
                float_row(args->d_topk_weights, token)[j] =
                    place < 0 ? -0.0f : lane_dot(x, float_row(args->expert_outputs, place), args->x.columns);
        }
    }
}

static float tree_mix(const MoeCombineArgs *args, Range tree, int64_t token, int64_t column)
{
    if (tree.count > 1)
        return tree_mix(args, tree_left(tree), token, column) + tree_mix(args, tree_right(tree), token, column);
    Range experts = leaves_range((Leaves){args->experts.leaves.total, tree}, args->experts.extents[0]);
    float chain = 0.0f;
    bool chosen = false;
    for (int64_t j = 0; j < args->topk_ids.columns; j++) {
        if (!range_contains(experts, choice_row(args->topk_ids, token)[j]))
            continue;
        float weight = args->topk_weights.data ? float_row(args->topk_weights, token)[j] : 1.0f;
        chain = fmaf(weight, float_row(args->routed, choice_row(args->row_map, token)[j])[column], chain);
        chosen = true;
    }
    return chosen ? chain : -0.0f;
}

void reference_combine(Backend *backend, const MoeCombineArgs *args)
{
    for (int64_t token = 0; token < args->out.rows; token++)
        for (int64_t i = 0; i < args->out.columns; i++)
            float_row(args->out, token)[i] = tree_mix(args, args->experts.leaves.owned, token, i);
}

void reference_expert_matmul(Backend *backend, const GroupedMatmulArgs *args)
{
    for (int64_t expert = 0; expert < args->groups.experts; expert++) {
        MatmulArgs product = expert_product(args, expert);
        reference_matmul(backend, &product);
    }
}

void reference_expert_gradient(Backend *backend, const GroupedWeightGradientArgs *args)
{
    for (int64_t block = 0; block < args->groups.experts * args->groups.blocks; block++) {
        Range rows = groups_span(&args->groups, block, 1);
        int64_t first = block / args->groups.blocks * args->d_out.columns;
        for (int64_t i = 0; rows.count && i < args->d_out.columns; i++) {
            for (int64_t j = 0; j < args->x.columns; j++) {
                float chain = 0.0f;
                for (int64_t row = rows.first; row < range_end(rows); row++)
                    chain = fmaf(float_row(args->d_out, row)[i], float_row(args->x, row)[j], chain);
                sink_add(&args->accumulator, (first + i) * args->accumulator.sums.stride + j, chain);
            }
        }
    }
}
