/* Routing is a sliver of a layer's work, so the threads share the reference's loops. */
#include "kernels/cpu/vector.h"
#include "kernels/reference/reference.h"

/* An exponential costs about as much as so many elements of a pointwise kernel. */
enum { SCORE_COST = 16 };

static Routing routing_rows(Routing routing, Range rows)
{
    return (Routing){.scores = tensor_slice_rows(routing.scores, rows),
                     .topk_ids = tensor_slice_rows(routing.topk_ids, rows),
                     .topk_weights = tensor_slice_rows(routing.topk_weights, rows),
                     .scoring = routing.scoring};
}

void VECTOR_NAME(route_forward)(Backend *backend, const RouterForwardArgs *args)
{
    THREADED_FOR(backend, SCORE_COST * tensor_numel(args->logits))
    for (int share = 0; share < backend->threads; share++) {
        Range rows = range_split(args->logits.rows, backend->threads, share);
        reference_route_forward(backend, &(RouterForwardArgs){routing_rows(args->routing, rows),
                                                              tensor_slice_rows(args->logits, rows), args->bias});
    }
}

void VECTOR_NAME(route_backward)(Backend *backend, const RouterBackwardArgs *args)
{
    THREADED_FOR(backend, tensor_numel(args->d_logits))
    for (int share = 0; share < backend->threads; share++) {
        Range rows = range_split(args->d_logits.rows, backend->threads, share);
        reference_route_backward(backend,
                                 &(RouterBackwardArgs){.d_logits = tensor_slice_rows(args->d_logits, rows),
                                                       .d_topk_weights = tensor_slice_rows(args->d_topk_weights, rows),
                                                       .d_prior = tensor_slice_rows(args->d_prior, rows),
                                                       .routing = routing_rows(args->routing, rows)});
    }
}

void VECTOR_NAME(tally)(Backend *backend, const MoeCountTokensArgs *args)
{
    reference_tally(backend, args);
}

void VECTOR_NAME(balance)(Backend *backend, const LoadBalancingLossArgs *args)
{
    THREADED_FOR(backend, tensor_numel(args->d_logits))
    for (int64_t token = 0; token < args->d_logits.rows; token++) {
        Range row = {token, 1};
        Range sequence = {token / args->d_logits.length, 1};
        reference_balance(backend,
                          &(LoadBalancingLossArgs){.losses = tensor_slice_rows(args->losses, row),
                                                   .d_logits = tensor_slice_rows(args->d_logits, row),
                                                   .probabilities = tensor_slice_rows(args->probabilities, row),
                                                   .counts = tensor_slice_rows(args->counts, sequence),
                                                   .targets = tensor_slice_rows(args->targets, row),
                                                   .scale = args->scale});
    }
}

void VECTOR_NAME(group)(Backend *backend, const MoeSortTokensArgs *args)
{
    reference_group(backend, args);
}
