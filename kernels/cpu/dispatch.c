/* From tokens to the rows of their experts, and back. */
#include "kernels/common/moe.h"
#include "kernels/cpu/reductions.h"

void VECTOR_NAME(dispatch)(Backend *backend, const MoeDispatchArgs *args)
{
    int64_t width = args->x.columns;
    THREADED_FOR(backend, tensor_numel(args->row_map) * width)
    for (int64_t token = 0; token < args->x.rows; token++) {
        const float *x = float_row(args->x, token);
        for (int64_t j = 0; j < args->row_map.columns; j++) {
            int32_t place = choice_row(args->row_map, token)[j];
            if (args->d_topk_weights.data)
                float_row(args->d_topk_weights, token)[j] =
                    place < 0 ? -0.0f : row_dot(x, float_row(args->expert_outputs, place), width);
            if (place < 0)
                continue;
            float weight = args->topk_weights.data ? float_row(args->topk_weights, token)[j] : 1.0f;
            float *routed = float_row(args->routed, place);
            for (int64_t i = 0; i < width; i += LANES)
                vector_store_some(routed + i, vector_load_some(x + i, width - i) * weight, width - i);
        }
    }
}

/* Some columns of one token's sum. */
typedef struct {
    const MoeCombineArgs *args;
    int64_t token;
    Range columns;
} Mix;

/* Those of the token's choices that the leaves of a subtree hold. */
static Range choices_within(const Mix *mix, Range tree)
{
    const MoeCombineArgs *args = mix->args;
    Range experts = leaves_range((Leaves){args->experts.leaves.total, tree}, args->experts.extents[0]);
    const int32_t *choices = choice_row(args->topk_ids, mix->token);
    Range within = {0, 0};
    for (int64_t j = 0; j < args->topk_ids.columns; j++) {
        within.first += choices[j] < experts.first;
        within.count += range_contains(experts, choices[j]);
    }
    return within;
}

static void leaf_mix(const Mix *mix, Range choices, float *out)
{
    const MoeCombineArgs *args = mix->args;
    int64_t width = mix->columns.count;
    for (int64_t j = choices.first; j < range_end(choices); j++) {
        Vector weight = vector_of(args->topk_weights.data ? float_row(args->topk_weights, mix->token)[j] : 1.0f);
        const float *row = float_row(args->routed, choice_row(args->row_map, mix->token)[j]) + mix->columns.first;
        for (int64_t i = 0; i < width; i += LANES) {
            Vector chain = j == choices.first ? (Vector){0} : vector_load_some(out + i, width - i);
            vector_store_some(out + i, vector_fma(weight, vector_load_some(row + i, width - i), chain), width - i);
        }
    }
}

/* Subtrees that hold none of the `choices` would add -0, and are skipped. The right ones stack up in `spare`. */
static void tree_mix(const Mix *mix, Range tree, Range choices, float *out, float *spare)
{
    if (tree.count == 1 || choices.count == 1) {
        leaf_mix(mix, choices, out);
        return;
    }
    Range left = choices_within(mix, tree_left(tree));
    Range right = {choices.first + left.count, choices.count - left.count};
    if (!left.count || !right.count) {
        tree_mix(mix, left.count ? tree_left(tree) : tree_right(tree), choices, out, spare);
        return;
    }
    tree_mix(mix, tree_left(tree), left, out, spare);
    tree_mix(mix, tree_right(tree), right, spare, spare + PIECE_ELEMENTS);
    floats_add(out, out, spare, mix->columns.count);
}

void VECTOR_NAME(combine)(Backend *backend, const MoeCombineArgs *args)
{
    Range owned = args->experts.leaves.owned;
    THREADED_FOR(backend, tensor_numel(args->row_map) * args->out.columns)
    for (int64_t token = 0; token < args->out.rows; token++) {
        for (int64_t first = 0; first < args->out.columns; first += PIECE_ELEMENTS) {
            Mix mix = {args, token, range_chunk(args->out.columns, first, PIECE_ELEMENTS)};
            Range choices = choices_within(&mix, owned);
            float *out = float_row(args->out, token) + first;
            if (choices.count)
                tree_mix(&mix, owned, choices, out, thread_scratch(backend));
            for (int64_t i = 0; !choices.count && i < mix.columns.count; i++)
                out[i] = -0.0f;
        }
    }
}
