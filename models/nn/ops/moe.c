/* A routed row is one token's choice of one of this rank's experts. The forward pass routes each token, dispatches its
 * copies into rows sorted by expert, runs the experts on them, and combines each token's rows again. */
#include "models/nn/ops/moe.h"

#include "models/nn/ops/grouped_linear.h"
#include "models/nn/ops/linear.h"
#include "models/nn/tape.h"
#include "parallel/axes/tensor_parallel.h"

typedef struct {
    const MoeLayer *moe;
    Tensor x;         /* [tokens, hidden] */
    Tensor counts_in; /* from the layer before */
    MoeOutput output;

    Routing routing;
    /* For the load-balancing loss. transformers takes it from a plain softmax, whatever the router itself does. */
    Routing softmax_routing;
    Tensor counts; /* [sequences, experts], up to and with this layer; absent without that loss */

    RoutedRows rows;
    Tensor row_map;        /* [tokens, top_k]: each choice's routed row, or -1 for another rank's expert */
    Tensor routed_x;       /* [routed, hidden] */
    Tensor gate_up;        /* [routed, 2 * intermediate] */
    Tensor activated;      /* [routed, intermediate] */
    Tensor expert_outputs; /* [routed, hidden] */
} MoeSaved;

static Range local_experts(const Pass *pass, const MoeLayer *moe)
{
    return parameter_local_experts(pass_spec(pass, moe->down), pass->placement->leaves);
}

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

/* The routed tensors have rows for the worst case, in which every token picks as many local experts as it can. */
static MoeSaved moe_alloc(Pass *pass, const MoeLayer *moe, Tensor x)
{
    Arena *arena = pass->arena;
    int64_t experts = local_experts(pass, moe).count;
    int64_t blocks = gradient_block_count(x);
    int64_t max_rows = x.rows * min_i64(moe->top_k, experts);
    int64_t intermediate = pass_spec(pass, moe->down)->columns;

    MoeSaved saved = {.moe = moe, .x = x, .routing = routing_alloc(arena, moe, x, moe->scoring)};
    if (pass->mode == PASS_TRAIN && moe->aux_loss_coef > 0.0) {
        int64_t sequences = pass->inputs->sequences.count;
        saved.softmax_routing =
            router_is_plain_softmax(moe) ? saved.routing : routing_alloc(arena, moe, x, SCORING_SOFTMAX);
        saved.counts = arena_alloc_tensor(arena, tensor_shape(DTYPE_I64, sequences, moe->expert_count));
    }
    Tensor offsets = arena_alloc_tensor(arena, tensor_shape(DTYPE_I32, experts * blocks + 1, 1));
    saved.rows = (RoutedRows){
        .groups = {.offsets = offsets, .experts = experts, .blocks = blocks},
        .expected_rows = (double)(x.rows * moe->top_k * experts) / (double)moe->expert_count,
    };
    saved.row_map = arena_alloc_tensor(arena, saved.routing.topk_ids);
    saved.routed_x = arena_alloc_tensor(arena, tensor_shape(x.dtype, max_rows, x.columns));
    saved.gate_up = arena_alloc_tensor(arena, tensor_shape(x.dtype, max_rows, 2 * intermediate));
    saved.activated = arena_alloc_tensor(arena, tensor_shape(x.dtype, max_rows, intermediate));
    saved.expert_outputs = arena_alloc_tensor(arena, saved.routed_x);
    return saved;
}

/* The number of routed rows in use, as one index on the device. */
static Tensor routed_row_count(const MoeSaved *saved)
{
    Tensor offsets = saved->rows.groups.offsets;
    return tensor_slice_rows(offsets, (Range){offsets.rows - 1, 1});
}

/* Sums each token's routed rows. The result is this rank's partial sum, to be all-reduced. */
static void tokens_combine(Pass *pass, const MoeSaved *saved, Tensor out, Tensor routed, Tensor topk_weights)
{
    PartitionedAxis experts = {.leaves = pass->placement->leaves, .parts = 1, .extents = {saved->moe->expert_count}};
    kernel_moe_combine(pass->backend, &(MoeCombineArgs){
                                          .out = out,
                                          .routed = routed,
                                          .row_map = saved->row_map,
                                          .topk_weights = topk_weights,
                                          .topk_ids = saved->routing.topk_ids,
                                          .experts = experts,
                                      });
}

/* Adds this layer's choices to the counts. A context-parallel rank counts only its own positions, and the last layer
 * all-reduces them. */
static void choices_count(Pass *pass, const MoeSaved *saved, Tensor logits)
{
    const Mesh *mesh = &pass->placement->mesh;
    Tensor counts = saved->counts;
    if (!router_is_plain_softmax(saved->moe))
        kernel_router_forward(pass->backend, &(RouterForwardArgs){.routing = saved->softmax_routing, .logits = logits});
    if (saved->counts_in.data)
        kernel_copy(pass->backend, &(CopyArgs){.to = counts, .from = saved->counts_in});
    else
        kernel_clear(pass->backend, &(ClearArgs){counts});
    kernel_moe_count_tokens(pass->backend, &(MoeCountTokensArgs){
                                               .counts = counts,
                                               .topk_ids = saved->softmax_routing.topk_ids,
                                               .targets = pass->inputs->targets,
                                           });
    if (saved->moe->is_last_layer && mesh->context.size > 1)
        axis_all_reduce(mesh, pass->backend, mesh->context, counts, arena_alloc_tensor(pass->arena, counts));
}

static void router_forward(Pass *pass, const MoeSaved *saved)
{
    const MoeLayer *moe = saved->moe;
    Tensor logits = pass_alloc_f32(pass, saved->x, moe->expert_count);
    Tensor bias = moe->has_correction_bias ? pass_weight(pass, moe->correction_bias) : (Tensor){0};
    linear_forward(pass, logits, saved->x, (Linear){.weight = moe->router});
    pass_call_hook(pass, (HookCall){.point = HOOK_ROUTER_LOGITS, .values = logits, .top_k = moe->top_k});
    kernel_router_forward(pass->backend,
                          &(RouterForwardArgs){.routing = saved->routing, .logits = logits, .bias = bias});
    if (saved->counts.data)
        choices_count(pass, saved, logits);
}

static void tokens_dispatch(Pass *pass, const MoeSaved *saved)
{
    kernel_moe_sort_tokens(pass->backend, &(MoeSortTokensArgs){
                                              .groups = saved->rows.groups,
                                              .row_map = saved->row_map,
                                              .topk_ids = saved->routing.topk_ids,
                                              .first_expert = local_experts(pass, saved->moe).first,
                                          });
    kernel_moe_dispatch(pass->backend,
                        &(MoeDispatchArgs){.routed = saved->routed_x, .x = saved->x, .row_map = saved->row_map});
}

static void experts_forward(Pass *pass, const MoeSaved *saved)
{
    const MoeLayer *moe = saved->moe;
    Pool pool = {0};
    RoutedRows rows = saved->rows;
    grouped_linear_prefetch(&pool, pass, &rows, moe->gate_up);
    grouped_linear_prefetch(&pool, pass, &rows, moe->down);

    grouped_linear_forward(pass, &rows, saved->gate_up, saved->routed_x, moe->gate_up);
    kernel_gated_activation_forward(pass->backend, &(GatedActivationForwardArgs){
                                                       .out = saved->activated,
                                                       .x = saved->gate_up,
                                                       .activation = ACTIVATION_SILU,
                                                       .row_count = routed_row_count(saved),
                                                   });
    routed_rows_discount_unused(pass, &rows, saved->gate_up);
    grouped_linear_forward(pass, &rows, saved->expert_outputs, saved->activated, moe->down);
    pool_free(&pool);
}

/* Computes the gradients of x through the experts, of their weights, and of the router's top-k weights. */
static void experts_backward(Pass *pass, const MoeSaved *saved, Tensor d_x, Tensor d_topk_weights)
{
    const MoeLayer *moe = saved->moe;
    const RoutedRows *rows = &saved->rows;
    int64_t arena_used = pass->arena->used;
    Tensor d_outputs = pass_alloc(pass, saved->expert_outputs, d_x.columns);
    Tensor d_gate_up = pass_alloc(pass, saved->gate_up, saved->gate_up.columns);

    /* Dispatch and combine are each other's backward pass. */
    kernel_moe_dispatch(pass->backend, &(MoeDispatchArgs){
                                           .routed = d_outputs,
                                           .x = tape_gradient(pass, saved->output.out),
                                           .row_map = saved->row_map,
                                           .topk_weights = saved->routing.topk_weights,
                                           .d_topk_weights = d_topk_weights,
                                           .expert_outputs = saved->expert_outputs,
                                       });
    Tensor d_activated = grouped_linear_input_gradient(pass, rows, d_outputs, saved->activated, moe->down);
    kernel_gated_activation_backward(pass->backend, &(GatedActivationBackwardArgs){
                                                        .d_x = d_gate_up,
                                                        .d_out = d_activated,
                                                        .x = saved->gate_up,
                                                        .activation = ACTIVATION_SILU,
                                                        .row_count = routed_row_count(saved),
                                                    });
    routed_rows_discount_unused(pass, rows, saved->gate_up);
    Tensor d_routed_x = grouped_linear_input_gradient(pass, rows, d_gate_up, saved->routed_x, moe->gate_up);
    tokens_combine(pass, saved, d_x, d_routed_x, (Tensor){0});

    /* The all-reduce of d_x overlaps with the weights' gradients. */
    TpAllReduce all_reduce = tp_all_reduce_start(&pass->placement->mesh, pass->backend, pass->arena, d_x, REDUCE_SUM);
    grouped_linear_weight_gradient(pass, rows, d_outputs, saved->activated, moe->down);
    grouped_linear_weight_gradient(pass, rows, d_gate_up, saved->routed_x, moe->gate_up);
    tp_all_reduce_finish(&all_reduce);
    pass->arena->used = arena_used;
}

/* Only the last layer knows the final counts, so they travel back to the others in place of the counts' gradient. Each
 * layer then adds its own part of the load-balancing loss, and returns that part's gradient for its router's logits. */
static Tensor load_balancing_backward(Pass *pass, const MoeSaved *saved)
{
    const MoeLayer *moe = saved->moe;
    Tensor final_counts = moe->is_last_layer ? saved->counts : tape_gradient(pass, saved->output.expert_counts);
    tape_replace(pass, saved->counts_in, final_counts);

    double scale = moe->aux_loss_coef * (double)(moe->expert_count * moe->top_k) / (double)moe->layer_count;
    Tensor losses = pass_alloc_f32(pass, saved->x, 1);
    Tensor d_logits = pass_alloc_f32(pass, saved->x, moe->expert_count);
    kernel_load_balancing_loss(pass->backend, &(LoadBalancingLossArgs){
                                                  .losses = losses,
                                                  .d_logits = d_logits,
                                                  .probabilities = saved->softmax_routing.scores,
                                                  .counts = final_counts,
                                                  .targets = pass->inputs->targets,
                                                  .scale = (float)scale * pass->loss_scale,
                                              });
    /* The tokens' losses add up just as a bias's gradient does. */
    kernel_bias_backward(pass->backend, &(BiasBackwardArgs){pass->loss, losses});
    return d_logits;
}

/* The router is replicated, so after the all-reduce every tensor-parallel rank computes the same. */
static void router_backward(Pass *pass, const MoeSaved *saved, Tensor d_topk_weights)
{
    const MoeLayer *moe = saved->moe;
    Tensor x = saved->x;
    Tensor d_balancing = saved->counts.data ? load_balancing_backward(pass, saved) : (Tensor){0};
    Tensor d_logits = pass_alloc(pass, x, moe->expert_count);
    Tensor d_x = pass_alloc(pass, x, x.columns);
    pass_all_reduce(pass, d_topk_weights, REDUCE_SUM);
    kernel_router_backward(pass->backend, &(RouterBackwardArgs){
                                              .d_logits = d_logits,
                                              .d_topk_weights = d_topk_weights,
                                              .d_prior = d_balancing,
                                              .routing = saved->routing,
                                          });
    linear_input_gradient(pass, d_x, d_logits, moe->router);
    linear_weight_gradient(pass, d_logits, x, moe->router);
    tape_accumulate(pass, x, d_x);
}

static void moe_backward(Pass *pass, const void *context)
{
    const MoeSaved *saved = context;
    Tensor x = saved->x;
    Tensor d_topk_weights = pass_alloc_f32(pass, x, saved->moe->top_k);
    Tensor d_x = pass_alloc(pass, x, x.columns);
    experts_backward(pass, saved, d_x, d_topk_weights);
    tape_accumulate(pass, x, d_x);
    router_backward(pass, saved, d_topk_weights);
}

MoeOutput nn_moe(Pass *pass, const MoeLayer *moe, Tensor x, Tensor expert_counts)
{
    x = nn_jitter(pass, x, moe->jitter);
    MoeSaved saved = moe_alloc(pass, moe, x);
    saved.counts_in = expert_counts;
    saved.output.out = tape_output(pass, x, x.columns);
    if (saved.counts.data && !moe->is_last_layer)
        saved.output.expert_counts = tape_adopt(pass, saved.counts);

    router_forward(pass, &saved);
    tokens_dispatch(pass, &saved);
    experts_forward(pass, &saved);
    tokens_combine(pass, &saved, saved.output.out, saved.expert_outputs, saved.routing.topk_weights);
    pass_all_reduce(pass, saved.output.out, REDUCE_SUM);

    TAPE_RECORD(pass, moe_backward, saved, saved.output.out, saved.output.expert_counts);
    return saved.output;
}
