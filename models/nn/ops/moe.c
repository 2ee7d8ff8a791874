#include "models/nn/ops/moe.h"

#include "models/nn/ops.h"
#include "models/nn/picking.h"
#include "models/nn/steering.h"
#include "models/nn/tape.h"
#include "parallel/axes/tensor_parallel.h"

/* What the backward pass needs of the forward one. */
typedef struct {
    Routing routing;
    Routing plain; /* by a softmax without correction, which is what transformers balances whatever the router does */
    Tensor load;
    ExpertGroups groups;
    Tensor places;
    Tensor x, gate_up, inner, results; /* of routed rows */
} Kept;

static Range experts_held(const Pass *pass, const MoeLayer *experts)
{
    return parameter_local_experts(placement_spec(pass->placement, experts->down), pass->placement->leaves);
}

static bool experts_balance(const Pass *pass, const MoeLayer *experts)
{
    return pass->mode == PASS_TRAIN && experts->aux_loss_coef > 0.0;
}

static bool router_is_plain(const MoeLayer *experts)
{
    return experts->scoring == SCORING_SOFTMAX && !experts->has_correction_bias;
}

static Routing routing_take(Arena *arena, const MoeLayer *experts, Tensor x, RouterScoring scoring)
{
    Routing routing = {.scoring = scoring};
    routing.scores = arena_alloc_tensor(arena, tensor_shape_like(x, DTYPE_F32, experts->expert_count));
    routing.topk_ids = arena_alloc_tensor(arena, tensor_shape_like(x, DTYPE_I32, experts->top_k));
    routing.topk_weights = arena_alloc_tensor(arena, tensor_shape_like(x, DTYPE_F32, experts->top_k));
    return routing;
}

/* A record has no room for so many tensors, so the backward pass lays them out again over the same memory. */
static Kept kept_take(const Pass *pass, Arena *arena, const MoeLayer *experts, Tensor x)
{
    int64_t held = experts_held(pass, experts).count;
    int64_t rows = x.rows * min_i64(experts->top_k, held);
    int64_t inner = placement_spec(pass->placement, experts->down)->columns;
    Kept kept = {.routing = routing_take(arena, experts, x, experts->scoring),
                 .groups = {.experts = held, .blocks = gradient_block_count(x)}};
    if (experts_balance(pass, experts)) {
        kept.plain = router_is_plain(experts) ? kept.routing : routing_take(arena, experts, x, SCORING_SOFTMAX);
        kept.load =
            arena_alloc_tensor(arena, tensor_shape(DTYPE_I64, pass->inputs->sequences.count, experts->expert_count));
    }
    kept.groups.offsets = arena_alloc_tensor(arena, tensor_shape(DTYPE_I32, held * kept.groups.blocks + 1, 1));
    kept.places = arena_alloc_tensor(arena, kept.routing.topk_ids);
    kept.x = arena_alloc_tensor(arena, tensor_shape(x.dtype, rows, x.columns));
    kept.gate_up = arena_alloc_tensor(arena, tensor_shape(x.dtype, rows, 2 * inner));
    kept.inner = arena_alloc_tensor(arena, tensor_shape(x.dtype, rows, inner));
    kept.results = arena_alloc_tensor(arena, kept.x);
    return kept;
}

static Tensor routed_count(const Kept *kept)
{
    return tensor_slice_rows(kept->groups.offsets, (Range){kept->groups.offsets.rows - 1, 1});
}

/* A plan counts on tokens that spread evenly over the experts. */
static double routed_expected(const Kept *kept)
{
    return (double)(tensor_numel(kept->places) * kept->groups.experts) / (double)kept->routing.scores.columns;
}

/* A trace has counted all the room of a kernel's routed rows, of which the kernel will touch only those in use. */
static void spare_rows_discount(Pass *pass, const Kept *kept, Tensor subject)
{
    if (pass->backend->tracing)
        pass->backend->traced.bytes -=
            ((double)subject.rows - routed_expected(kept)) * (double)(subject.columns * dtype_size(subject.dtype));
}

static void product_count(Pass *pass, const Kept *kept, Tensor subject, Tensor other)
{
    pass->flops += 2.0 * routed_expected(kept) * (double)subject.columns * (double)other.columns;
    spare_rows_discount(pass, kept, subject);
}

/* `picked` is known if either stack is streamed. */
static void stack_project(Pass *pass, const Kept *kept, const Range *picked, Tensor y, Tensor x, Parameter stack)
{
    if (pass_streams(pass, stack))
        picking_project(pass, y, x, stack, picked);
    else
        kernel_grouped_matmul(pass->backend,
                              &(GroupedMatmulArgs){.out = y,
                                                   .a = x,
                                                   .expert_weights = pass_weight_for(pass, stack, ACCESS_EXPERTS),
                                                   .b_transposed = true,
                                                   .groups = kept->groups});
    product_count(pass, kept, y, x);
}

static void experts_run(Pass *pass, const MoeLayer *experts, const Kept *kept)
{
    Pool pool = {0};
    const Parameter stacks[] = {experts->gate_up, experts->down};
    const Range *picked = NULL;
    for (int i = 0; i < COUNT_OF(stacks); i++) {
        if (!pass_streams(pass, stacks[i]))
            continue;
        picked = picked ? picked : picking_groups(&pool, pass, &kept->groups);
        picking_announce(pass, stacks[i], picked);
    }
    stack_project(pass, kept, picked, kept->gate_up, kept->x, experts->gate_up);
    kernel_gated_activation_forward(
        pass->backend,
        &(GatedActivationForwardArgs){.out = kept->inner, .x = kept->gate_up, .row_count = routed_count(kept)});
    spare_rows_discount(pass, kept, kept->gate_up);
    stack_project(pass, kept, picked, kept->results, kept->inner, experts->down);
    pool_free(&pool);
}

static Tensor stack_project_back(Pass *pass, const Kept *kept, Tensor d_y, Tensor x, Parameter stack)
{
    Tensor d_x = pass_alloc(pass, x, x.columns);
    kernel_grouped_matmul(pass->backend, &(GroupedMatmulArgs){.out = d_x,
                                                              .a = d_y,
                                                              .expert_weights = pass_weight(pass, stack),
                                                              .b_transposed = false,
                                                              .groups = kept->groups});
    product_count(pass, kept, x, d_y);
    return d_x;
}

static void stack_gradient(Pass *pass, const Kept *kept, Tensor d_y, Tensor x, Parameter stack)
{
    if (placement_spec(pass->placement, stack)->frozen)
        return;
    GroupedWeightGradientArgs args = {
        .d_out = d_y, .x = x, .groups = kept->groups, .overwrites = pass_overwrites_accumulator(pass, stack, x)};
    args.accumulator = pass_accumulator(pass, stack);
    kernel_grouped_weight_gradient(pass->backend, &args);
    product_count(pass, kept, x, d_y);
}

/* This rank's leaves' share of each token's sum. */
static void rows_combine(Pass *pass, const Kept *kept, Tensor out, Tensor routed, Tensor weights)
{
    PartitionedAxis axis = {pass->placement->leaves, 1, {kept->routing.scores.columns}};
    kernel_moe_combine(pass->backend, &(MoeCombineArgs){.out = out,
                                                        .routed = routed,
                                                        .row_map = kept->places,
                                                        .topk_weights = weights,
                                                        .topk_ids = kept->routing.topk_ids,
                                                        .experts = axis});
}

/* Only the last layer knows the whole load, and it travels back to the others in place of the load's gradient. Each
 * then adds its own tokens' part of the loss, and gives that part's gradient for its logits. */
static Tensor balance_backward(Pass *pass, const TapeEntry *record, const Kept *kept)
{
    const MoeLayer *experts = record->settings;
    Tensor load = experts->is_last_layer ? kept->load : tape_gradient(pass, record->out[1]);
    tape_replace(pass, record->in[1], load);
    double scale =
        experts->aux_loss_coef * (double)(experts->expert_count * experts->top_k) / (double)experts->layer_count;
    LoadBalancingLossArgs args = {.probabilities = kept->plain.scores,
                                  .counts = load,
                                  .targets = pass->inputs->targets,
                                  .scale = (float)scale * pass->loss_scale};
    args.losses = pass_alloc_f32(pass, record->in[0], 1);
    args.d_logits = pass_alloc_f32(pass, record->in[0], experts->expert_count);
    kernel_load_balancing_loss(pass->backend, &args);
    kernel_bias_backward(pass->backend, &(BiasBackwardArgs){pass->loss, args.losses});
    return args.d_logits;
}

/* Every tensor rank computes the same. */
static void router_backward(Pass *pass, const TapeEntry *record, const Kept *kept, Tensor d_weights)
{
    const MoeLayer *experts = record->settings;
    Tensor x = record->in[0];
    Tensor d_prior = kept->load.data ? balance_backward(pass, record, kept) : (Tensor){0};
    Tensor d_logits = pass_alloc(pass, x, experts->expert_count);
    Tensor d_x = pass_alloc(pass, x, x.columns);
    pass_all_reduce(pass, d_weights, REDUCE_SUM);
    kernel_router_backward(pass->backend, &(RouterBackwardArgs){.d_logits = d_logits,
                                                                .d_topk_weights = d_weights,
                                                                .d_prior = d_prior,
                                                                .routing = kept->routing});
    pass_project_back(pass, d_x, d_logits, experts->router);
    pass_project_gradient(pass, d_logits, x, experts->router);
    tape_accumulate(pass, x, d_x);
}

static void experts_backward(Pass *pass, const TapeEntry *record)
{
    const MoeLayer *experts = record->settings;
    Tensor x = record->in[0];
    Arena again = arena_create(record->saved.data, INT64_MAX);
    Kept kept = kept_take(pass, &again, experts, x);
    Tensor d_weights = pass_alloc_f32(pass, x, experts->top_k);
    Tensor d_x = pass_alloc(pass, x, x.columns);

    int64_t used = pass->arena->used;
    Tensor d_results = pass_alloc(pass, kept.results, x.columns);
    Tensor d_gate_up = pass_alloc(pass, kept.gate_up, kept.gate_up.columns);
    kernel_moe_dispatch(pass->backend, &(MoeDispatchArgs){.routed = d_results,
                                                          .x = tape_gradient(pass, record->out[0]),
                                                          .row_map = kept.places,
                                                          .topk_weights = kept.routing.topk_weights,
                                                          .d_topk_weights = d_weights,
                                                          .expert_outputs = kept.results});
    Tensor d_inner = stack_project_back(pass, &kept, d_results, kept.inner, experts->down);
    kernel_gated_activation_backward(
        pass->backend, &(GatedActivationBackwardArgs){
                           .d_x = d_gate_up, .d_out = d_inner, .x = kept.gate_up, .row_count = routed_count(&kept)});
    spare_rows_discount(pass, &kept, kept.gate_up);
    rows_combine(pass, &kept, d_x, stack_project_back(pass, &kept, d_gate_up, kept.x, experts->gate_up), (Tensor){0});

    /* The partial sums travel while the weights' gradients are computed. */
    TpAllReduce sum = tp_all_reduce_start(&pass->placement->mesh, pass->backend, pass->arena, d_x, REDUCE_SUM);
    stack_gradient(pass, &kept, d_results, kept.inner, experts->down);
    stack_gradient(pass, &kept, d_gate_up, kept.x, experts->gate_up);
    tp_all_reduce_finish(&sum);
    pass->arena->used = used;
    tape_accumulate(pass, x, d_x);
    router_backward(pass, record, &kept, d_weights);
}

/* A context rank counts its own positions, and the last layer pools them. */
static void load_count(Pass *pass, const MoeLayer *experts, const Kept *kept, Tensor logits, Tensor before)
{
    const Mesh *mesh = &pass->placement->mesh;
    if (!router_is_plain(experts))
        kernel_router_forward(pass->backend, &(RouterForwardArgs){kept->plain, logits});
    if (before.data)
        kernel_copy(pass->backend, &(CopyArgs){.to = kept->load, .from = before});
    else
        kernel_clear(pass->backend, &(ClearArgs){kept->load});
    kernel_moe_count_tokens(pass->backend,
                            &(MoeCountTokensArgs){kept->load, kept->plain.topk_ids, pass->inputs->targets});
    if (experts->is_last_layer && mesh->context.size > 1)
        axis_all_reduce(mesh, pass->backend, mesh->context, kept->load, arena_alloc_tensor(pass->arena, kept->load));
}

MoeOutput nn_moe(Pass *pass, const MoeLayer *experts, Tensor x, Tensor load)
{
    x = nn_jitter(pass, x, experts->jitter);
    Kept kept = kept_take(pass, pass->arena, experts, x);
    MoeOutput mixed = {tape_output(pass, x, x.columns)};
    Tensor logits = pass_alloc_f32(pass, x, experts->expert_count);
    Tensor correction = experts->has_correction_bias ? pass_weight(pass, experts->correction_bias) : (Tensor){0};
    pass_project(pass, logits, x, experts->router);
    steering_route(pass, logits, experts->top_k);
    kernel_router_forward(pass->backend, &(RouterForwardArgs){kept.routing, logits, correction});
    if (kept.load.data) {
        load_count(pass, experts, &kept, logits, load);
        mixed.expert_counts = experts->is_last_layer ? mixed.expert_counts : tape_adopt(pass, kept.load);
    }

    kernel_moe_sort_tokens(pass->backend, &(MoeSortTokensArgs){.groups = kept.groups,
                                                               .row_map = kept.places,
                                                               .topk_ids = kept.routing.topk_ids,
                                                               .first_expert = experts_held(pass, experts).first});
    kernel_moe_dispatch(pass->backend, &(MoeDispatchArgs){kept.x, x, kept.places});
    experts_run(pass, experts, &kept);
    rows_combine(pass, &kept, mixed.out, kept.results, kept.routing.topk_weights);
    pass_all_reduce(pass, mixed.out, REDUCE_SUM);
    tape_record(pass, (TapeEntry){.backward = experts_backward,
                                  .in = {x, load},
                                  .out = {mixed.out, mixed.expert_counts},
                                  .saved = kept.routing.scores,
                                  .settings = experts});
    return mixed;
}
