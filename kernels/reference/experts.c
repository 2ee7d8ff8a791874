/* Tokens on their way to their experts, through them, and back. */
#include "kernels/experts.h"
#include "kernels/reference/reference.h"

void reference_group(Backend *backend, const GroupArgs *args)
{
    Tensor choices = args->choices;
    Range held = {args->first_expert, args->groups.experts};
    int64_t blocks = args->groups.blocks;
    int32_t *bounds = args->groups.bounds.data;
    const int32_t *chosen = choices.data;
    int32_t *places = args->places.data;

    /* A counting sort. Each entry counts its rows, then becomes their end, and is counted back down to their start. */
    memset(bounds, 0, (size_t)tensor_bytes(args->groups.bounds));
    int64_t in_a_sequence = divide_up(choices.length, BLOCK_ROWS);
    for (int64_t token = 0; token < choices.rows; token++) {
        int64_t block = token / choices.length * in_a_sequence + token % choices.length / BLOCK_ROWS;
        for (int64_t i = token * choices.columns; i < (token + 1) * choices.columns; i++) {
            places[i] = range_contains(held, chosen[i]) ? (int32_t)((chosen[i] - held.first) * blocks + block) : -1;
            if (places[i] >= 0)
                bounds[places[i]]++;
        }
    }
    for (int64_t i = 0; i < held.count * blocks; i++)
        bounds[i + 1] += bounds[i];
    for (int64_t i = tensor_count(choices) - 1; i >= 0; i--)
        if (places[i] >= 0)
            places[i] = --bounds[places[i]];
}

void reference_dispatch(Backend *backend, const DispatchArgs *args)
{
    for (int64_t token = 0; token < args->x.rows; token++) {
        const float *x = float_row(args->x, token);
        for (int64_t j = 0; j < args->places.columns; j++) {
            int32_t place = choice_row(args->places, token)[j];
            float weight = args->weights.data ? float_row(args->weights, token)[j] : 1.0f;
            for (int64_t i = 0; place >= 0 && i < args->x.columns; i++)
                float_row(args->routed, place)[i] = x[i] * weight;
            if (args->d_weights.data)
                float_row(args->d_weights, token)[j] =
                    place < 0 ? -0.0f : lane_dot(x, float_row(args->results, place), args->x.columns);
        }
    }
}

static float tree_mix(const CombineArgs *args, Range tree, int64_t token, int64_t column)
{
    if (tree.count > 1)
        return tree_mix(args, tree_left(tree), token, column) + tree_mix(args, tree_right(tree), token, column);
    Range experts = leaves_span((Leaves){args->experts.leaves.total, tree}, args->experts.extents[0]);
    float chain = 0.0f;
    bool chosen = false;
    for (int64_t j = 0; j < args->choices.columns; j++) {
        if (!range_contains(experts, choice_row(args->choices, token)[j]))
            continue;
        float weight = args->weights.data ? float_row(args->weights, token)[j] : 1.0f;
        chain = fmaf(weight, float_row(args->routed, choice_row(args->places, token)[j])[column], chain);
        chosen = true;
    }
    return chosen ? chain : -0.0f;
}

void reference_combine(Backend *backend, const CombineArgs *args)
{
    for (int64_t token = 0; token < args->out.rows; token++)
        for (int64_t i = 0; i < args->out.columns; i++)
            float_row(args->out, token)[i] = tree_mix(args, args->experts.leaves.owned, token, i);
}

void reference_expert_matmul(Backend *backend, const ExpertMatmulArgs *args)
{
    for (int64_t expert = 0; expert < args->groups.experts; expert++) {
        MatmulArgs product = expert_product(args, expert);
        reference_matmul(backend, &product);
    }
}

void reference_expert_gradient(Backend *backend, const ExpertGradientArgs *args)
{
    for (int64_t block = 0; block < args->groups.experts * args->groups.blocks; block++) {
        Range rows = groups_span(&args->groups, block, 1);
        int64_t first = block / args->groups.blocks * args->d_out.columns;
        for (int64_t i = 0; rows.count && i < args->d_out.columns; i++) {
            for (int64_t j = 0; j < args->x.columns; j++) {
                float chain = 0.0f;
                for (int64_t row = rows.first; row < range_end(rows); row++)
                    chain = fmaf(float_row(args->d_out, row)[i], float_row(args->x, row)[j], chain);
                sink_add(&args->sink, (first + i) * args->sink.sums.stride + j, chain);
            }
        }
    }
}
