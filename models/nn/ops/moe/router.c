#include "models/nn/ops/moe/router.h"

#include "models/nn/ops/linear.h"
#include "models/nn/sequence_parallel.h"
#include "models/nn/tape.h"
#include "parallel/collectives.h"

static bool router_is_plain_softmax(const MoeLayer *moe)
{
    return moe->scoring == SCORING_SOFTMAX && !moe->has_correction_bias;
}

static Routing routing_alloc(Arena *arena, const MoeLayer *moe, Tensor x, RouterScoring scoring)
{
    Routing routing = {.scoring = scoring};
    routing.scores = arena_alloc_tensor(arena, tensor_shape_like(x, DTYPE_F32, moe->expert_count));
    routing.topk_ids = arena_alloc_tensor(arena, tensor_shape_like(x, DTYPE_I32, moe->top_k));
    routing.topk_weights = arena_alloc_tensor(arena, tensor_shape_like(x, DTYPE_F32, moe->top_k));
    return routing;
}

Router router_alloc(Pass *pass, const MoeLayer *moe, Tensor x, Tensor counts_in)
{
    Arena *arena = pass->arena;
    Router router = {.moe = moe, .routing = routing_alloc(arena, moe, x, moe->scoring), .counts_in = counts_in};
    router.lora = lora_alloc(pass, x, moe->router);
    if (pass->mode != PASS_TRAIN || moe->aux_loss_coef <= 0.0)
        return router;
    router.softmax_routing =
        router_is_plain_softmax(moe) ? router.routing : routing_alloc(arena, moe, x, SCORING_SOFTMAX);
    router.counts =
        arena_alloc_tensor(arena, tensor_shape(DTYPE_I64, pass->inputs->sequences.count, moe->expert_count));
    if (!moe->is_last_layer)
        router.counts_out = tape_adopt(pass, router.counts);
    return router;
}

/* Adds this layer's choices to the counts. A context-parallel rank counts only its own positions, and the last layer
 * all-reduces them. */
static void choices_count(Pass *pass, const Router *router, Tensor logits)
{
    const Mesh *mesh = &pass->placement->mesh;
    Tensor counts = router->counts;
    if (!router_is_plain_softmax(router->moe))
        kernel_router_forward(pass->backend,
                              &(RouterForwardArgs){.routing = router->softmax_routing, .logits = logits});
    if (router->counts_in.data)
        kernel_copy(pass->backend, &(CopyArgs){.to = counts, .from = router->counts_in});
    else
        kernel_clear(pass->backend, &(ClearArgs){counts});
    kernel_moe_count_tokens(pass->backend, &(MoeCountTokensArgs){
                                               .counts = counts,
                                               .topk_ids = router->softmax_routing.topk_ids,
                                               .targets = pass->inputs->targets,
                                           });
    if (router->moe->is_last_layer && mesh->context.size > 1)
        axis_all_reduce(mesh, pass->backend, mesh->context, counts, arena_alloc_tensor(pass->arena, counts));
}

void router_forward(Pass *pass, const Router *router, Tensor x)
{
    const MoeLayer *moe = router->moe;
    int64_t arena_used = pass->arena->used;
    Tensor logits = pass_alloc_f32(pass, x, moe->expert_count);
    Tensor bias = moe->has_correction_bias ? pass_weight(pass, moe->correction_bias) : (Tensor){0};
    linear_forward(pass, logits, x, (Linear){.weight = moe->router});
    lora_forward(pass, &router->lora, logits, x);
    pass_call_hook(pass, (HookCall){.point = HOOK_ROUTER_LOGITS, .values = logits, .top_k = moe->top_k});
    kernel_router_forward(pass->backend,
                          &(RouterForwardArgs){.routing = router->routing, .logits = logits, .bias = bias});
    if (router->counts.data)
        choices_count(pass, router, logits);
    pass->arena->used = arena_used;
}

/* Only the last layer knows the final counts, so they travel back to the others in place of the counts' gradient. Each
 * layer then adds its own part of the load-balancing loss, and returns that part's gradient for its router's logits. */
static Tensor load_balancing_backward(Pass *pass, const Router *router)
{
    const MoeLayer *moe = router->moe;
    Tensor probabilities = router->softmax_routing.scores;
    Tensor final_counts = moe->is_last_layer ? router->counts : tape_gradient(pass, router->counts_out);
    tape_replace(pass, router->counts_in, final_counts);

    double scale = moe->aux_loss_coef * (double)(moe->expert_count * moe->top_k) / (double)moe->layer_count;
    Tensor losses = pass_alloc_f32(pass, probabilities, 1);
    Tensor d_logits = pass_alloc_f32(pass, probabilities, moe->expert_count);
    kernel_load_balancing_loss(pass->backend, &(LoadBalancingLossArgs){
                                                  .losses = losses,
                                                  .d_logits = d_logits,
                                                  .probabilities = probabilities,
                                                  .counts = final_counts,
                                                  .targets = pass->inputs->targets,
                                                  .scale = (float)scale * pass->loss_scale,
                                              });
    /* The tokens' losses add up just as a bias's gradient does. */
    kernel_bias_backward(pass->backend, &(BiasBackwardArgs){pass->loss, losses});
    return d_logits;
}

void router_backward(Pass *pass, const Router *router, Tensor x, Tensor d_topk_weights)
{
    const MoeLayer *moe = router->moe;
    Tensor d_balancing = router->counts.data ? load_balancing_backward(pass, router) : (Tensor){0};
    Tensor d_logits = pass_alloc(pass, d_topk_weights, moe->expert_count);
    Tensor d_x = pass_alloc(pass, x, x.columns);
    pass_all_reduce(pass, d_topk_weights, REDUCE_SUM);
    kernel_router_backward(pass->backend, &(RouterBackwardArgs){
                                              .d_logits = d_logits,
                                              .d_topk_weights = d_topk_weights,
                                              .d_prior = d_balancing,
                                              .routing = router->routing,
                                          });
    d_logits = sp_own_rows(pass, d_logits);
    linear_input_gradient(pass, d_x, d_logits, moe->router);
    linear_weight_gradient(pass, d_logits, x, moe->router);
    LoraSaved lora = router->lora;
    if (lora.low_rank.columns)
        lora.low_rank = sp_own_rows(pass, lora.low_rank);
    lora_backward(pass, &lora, d_x, d_logits, x);
    tape_accumulate(pass, x, d_x);
}
