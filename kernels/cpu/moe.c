/* A mixture of experts (MoE): the router, and the dispatch and combine of tokens. Routing is a sliver of a layer's
 * work, so there the threads share the reference's loops. */
#include "kernels/common/moe.h"

#include "kernels/cpu/common/reductions.h"
#include "kernels/reference/reference.h"

/* An exponential costs about as much as this many elements of an elementwise kernel. */
enum { SCORE_COST = 16 };

static Routing routing_rows(Routing routing, Range rows)
{
    return (Routing){.scores = tensor_slice_rows(routing.scores, rows),
                     .topk_ids = tensor_slice_rows(routing.topk_ids, rows),
                     .topk_weights = tensor_slice_rows(routing.topk_weights, rows),
                     .scoring = routing.scoring};
}

void VECTOR_NAME(router_forward)(Backend *backend, const RouterForwardArgs *args)
{
    THREADED_FOR(backend, SCORE_COST * tensor_numel(args->logits))
    for (int share = 0; share < backend->threads; share++) {
        Range rows = range_split(args->logits.rows, backend->threads, share);
        reference_router_forward(backend, &(RouterForwardArgs){routing_rows(args->routing, rows),
                                                               tensor_slice_rows(args->logits, rows), args->bias});
    }
}

void VECTOR_NAME(router_backward)(Backend *backend, const RouterBackwardArgs *args)
{
    THREADED_FOR(backend, tensor_numel(args->d_logits))
    for (int share = 0; share < backend->threads; share++) {
        Range rows = range_split(args->d_logits.rows, backend->threads, share);
        reference_router_backward(backend,
                                  &(RouterBackwardArgs){.d_logits = tensor_slice_rows(args->d_logits, rows),
                                                        .d_topk_weights = tensor_slice_rows(args->d_topk_weights, rows),
                                                        .d_prior = tensor_slice_rows(args->d_prior, rows),
                                                        .routing = routing_rows(args->routing, rows)});
    }
}

void VECTOR_NAME(moe_count_tokens)(Backend *backend, const MoeCountTokensArgs *args)
{
    reference_moe_count_tokens(backend, args);
}

void VECTOR_NAME(load_balancing_loss)(Backend *backend, const LoadBalancingLossArgs *args)
{
    THREADED_FOR(backend, tensor_numel(args->d_logits))
    for (int64_t token = 0; token < args->d_logits.rows; token++) {
        Range row = {token, 1};
        Range sequence = {token / args->d_logits.length, 1};
        reference_load_balancing_loss(
            backend, &(LoadBalancingLossArgs){.losses = tensor_slice_rows(args->losses, row),
                                              .d_logits = tensor_slice_rows(args->d_logits, row),
                                              .probabilities = tensor_slice_rows(args->probabilities, row),
                                              .counts = tensor_slice_rows(args->counts, sequence),
                                              .targets = tensor_slice_rows(args->targets, row),
                                              .scale = args->scale});
    }
}

void VECTOR_NAME(moe_sort_tokens)(Backend *backend, const MoeSortTokensArgs *args)
{
    reference_moe_sort_tokens(backend, args);
}

void VECTOR_NAME(moe_dispatch)(Backend *backend, const MoeDispatchArgs *args)
{
    int64_t width = args->x.columns;
    THREADED_FOR(backend, tensor_numel(args->row_map) * width)
    for (int64_t token = 0; token < args->x.rows; token++) {
        const float *x = float_row(args->x, token);
        for (int64_t j = 0; j < args->row_map.columns; j++) {
            int32_t routed_row = topk_row(args->row_map, token)[j];
            if (args->d_topk_weights.data)
                float_row(args->d_topk_weights, token)[j] =
                    routed_row < 0 ? -0.0f : row_dot(x, float_row(args->expert_outputs, routed_row), width);
            if (routed_row < 0)
                continue;
            float weight = args->topk_weights.data ? float_row(args->topk_weights, token)[j] : 1.0f;
            float *routed = float_row(args->routed, routed_row);
            for (int64_t i = 0; i < width; i += LANES)
                vector_store_some(routed + i, vector_load_some(x + i, width - i) * weight, width - i);
        }
    }
}

/* This is some columns of one token's output. */
typedef struct {
    const MoeCombineArgs *args;
    int64_t token;
    Range columns;
} CombineChunk;

/* Returns the range of the token's top_k choices whose experts lie in a subtree. */
static Range choices_within(const CombineChunk *chunk, Range tree)
{
    const MoeCombineArgs *args = chunk->args;
    Range experts = leaves_range((Leaves){args->experts.leaves.total, tree}, args->experts.extents[0]);
    const int32_t *choices = topk_row(args->topk_ids, chunk->token);
    Range within = {0, 0};
    for (int64_t j = 0; j < args->topk_ids.columns; j++) {
        if (choices[j] < experts.first)
            within.first++;
        else if (range_contains(experts, choices[j]))
            within.count++;
    }
    return within;
}

static void leaf_combine(const CombineChunk *chunk, Range choices, float *out)
{
    const MoeCombineArgs *args = chunk->args;
    int64_t width = chunk->columns.count;
    for (int64_t j = choices.first; j < range_end(choices); j++) {
        Vector weight =
            vector_broadcast(args->topk_weights.data ? float_row(args->topk_weights, chunk->token)[j] : 1.0f);
        const float *row = float_row(args->routed, topk_row(args->row_map, chunk->token)[j]) + chunk->columns.first;
        for (int64_t i = 0; i < width; i += LANES) {
            Vector chain = j == choices.first ? (Vector){0} : vector_load_some(out + i, width - i);
            vector_store_some(out + i, vector_fma(weight, vector_load_some(row + i, width - i), chain), width - i);
        }
    }
}

/* Subtrees that hold none of the `choices` would add -0, and are skipped. The right ones stack up in `scratch`. */
static void tree_combine(const CombineChunk *chunk, Range tree, Range choices, float *out, float *scratch)
{
    if (tree.count == 1 || choices.count == 1) {
        leaf_combine(chunk, choices, out);
        return;
    }
    Range left = choices_within(chunk, tree_left(tree));
    Range right = {choices.first + left.count, choices.count - left.count};
    if (!left.count || !right.count) {
        tree_combine(chunk, left.count ? tree_left(tree) : tree_right(tree), choices, out, scratch);
        return;
    }
    tree_combine(chunk, tree_left(tree), left, out, scratch);
    tree_combine(chunk, tree_right(tree), right, scratch, scratch + CHUNK_ELEMENTS);
    floats_add(out, out, scratch, chunk->columns.count);
}

void VECTOR_NAME(moe_combine)(Backend *backend, const MoeCombineArgs *args)
{
    Range owned = args->experts.leaves.owned;
    THREADED_FOR(backend, tensor_numel(args->row_map) * args->out.columns)
    for (int64_t token = 0; token < args->out.rows; token++) {
        for (int64_t first = 0; first < args->out.columns; first += CHUNK_ELEMENTS) {
            CombineChunk chunk = {args, token, range_chunk(args->out.columns, first, CHUNK_ELEMENTS)};
            Range choices = choices_within(&chunk, owned);
            float *out = float_row(args->out, token) + first;
            if (choices.count)
                tree_combine(&chunk, owned, choices, out, thread_scratch(backend));
            for (int64_t i = 0; !choices.count && i < chunk.columns.count; i++)
                out[i] = -0.0f;
        }
    }
}
