/* Routing is a sliver of a layer's work, so the threads share the reference's loops. */
#include "kernels/cpu/vector.h"
#include "kernels/reference/reference.h"

/* An exponential costs about as much as so many elements of a pointwise kernel. */
enum { SCORE_COST = 16 };

static Routing routing_rows(Routing routing, Range rows)
{
    return (Routing){tensor_rows(routing.scores, rows), tensor_rows(routing.choices, rows),
                     tensor_rows(routing.weights, rows), routing.scoring};
}

void VECTOR_NAME(route_forward)(Backend *backend, const RouteForwardArgs *args)
{
    THREADED_FOR(backend, SCORE_COST * tensor_count(args->logits))
    for (int share = 0; share < backend->threads; share++) {
        Range rows = range_share(args->logits.rows, backend->threads, share);
        reference_route_forward(backend, &(RouteForwardArgs){routing_rows(args->routing, rows),
                                                             tensor_rows(args->logits, rows), args->bias});
    }
}

void VECTOR_NAME(route_backward)(Backend *backend, const RouteBackwardArgs *args)
{
    THREADED_FOR(backend, tensor_count(args->d_logits))
    for (int share = 0; share < backend->threads; share++) {
        Range rows = range_share(args->d_logits.rows, backend->threads, share);
        reference_route_backward(
            backend, &(RouteBackwardArgs){tensor_rows(args->d_logits, rows), tensor_rows(args->d_weights, rows),
                                          tensor_rows(args->d_prior, rows), routing_rows(args->routing, rows)});
    }
}

void VECTOR_NAME(tally)(Backend *backend, const TallyArgs *args)
{
    reference_tally(backend, args);
}

void VECTOR_NAME(balance)(Backend *backend, const BalanceArgs *args)
{
    THREADED_FOR(backend, tensor_count(args->d_logits))
    for (int64_t token = 0; token < args->d_logits.rows; token++) {
        Range row = {token, 1};
        Range sequence = {token / args->d_logits.length, 1};
        reference_balance(backend,
                          &(BalanceArgs){tensor_rows(args->losses, row), tensor_rows(args->d_logits, row),
                                         tensor_rows(args->probabilities, row), tensor_rows(args->counts, sequence),
                                         tensor_rows(args->targets, row), args->scale});
    }
}

void VECTOR_NAME(group)(Backend *backend, const GroupArgs *args)
{
    reference_group(backend, args);
}
