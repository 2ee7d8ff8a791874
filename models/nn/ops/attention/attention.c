/* Self-attention and cross-attention, with grouped queries (GQA), RoPE, a sliding window, T5's position bias and the KV
 * cache. Training and inference run the same kernel: inference first writes K and V to the cache, and reads them there.
 */
#include <math.h>

#include "models/nn/ops.h"
#include "models/nn/ops/attention/context_parallel.h"
#include "models/nn/tape.h"

typedef struct {
    const AttentionConfig *config;
    bool is_cross;
    /* Q leads the rows of the first, and K and V end those of the second. In self-attention both are [Q, K, V]. */
    Tensor with_q, with_kv;
    Tensor out;           /* [tokens, local heads * head_dim] */
    Tensor softmax_stats; /* [tokens, 2 * local heads] */
    Dropout dropout;
    KeyPrefetch prefetch; /* for the backward pass, under context parallelism */
} AttentionSaved;

typedef struct {
    Tensor q, k, v;
} Qkv;

static bool uses_kv_cache(const Pass *pass)
{
    return pass->kv_cache && !pass_in_encoder(pass);
}

static int64_t local_q_width(const Pass *pass, const AttentionConfig *config)
{
    return leaves_range(pass->placement->leaves, config->heads * config->head_dim).count;
}

static int64_t local_k_width(const Pass *pass, const AttentionConfig *config)
{
    return leaves_range(pass->placement->leaves, config->kv_heads * config->head_dim).count;
}

static Qkv qkv_split(const Pass *pass, const AttentionConfig *config, Tensor with_q, Tensor with_kv)
{
    int64_t width = local_k_width(pass, config);
    return (Qkv){
        .q = tensor_slice_columns(with_q, (Range){0, local_q_width(pass, config)}),
        .k = tensor_slice_columns(with_kv, (Range){with_kv.columns - 2 * width, width}),
        .v = tensor_slice_columns(with_kv, (Range){with_kv.columns - width, width}),
    };
}

static RelativeBias bias_upload(Pass *pass, const AttentionConfig *config)
{
    const PositionBias *bias = &config->bias;
    return (RelativeBias){
        .table = pass_weight(pass, bias->table),
        .buckets = inputs_upload_indices(pass->backend, pass->arena, bias->buckets, 2 * bias->max_distance + 1, 1),
    };
}

/* `d_bias` is [tokens, local heads * buckets]. Its rows add up as a linear layer's bias gradient does, with the table
 * as one flat vector. */
static void bias_gradient_accumulate(Pass *pass, const AttentionConfig *config, Tensor d_bias)
{
    GradientAccumulator accumulator = pass_accumulator(pass, config->bias.table);
    Tensor flat = tensor_shape(accumulator.sums.dtype, d_bias.columns, 1);
    flat.data = accumulator.sums.data;
    accumulator.sums = flat;
    if (pass->placement->numerics.activation != d_bias.dtype) {
        Tensor cast = pass_alloc(pass, d_bias, d_bias.columns);
        kernel_copy(pass->backend, &(CopyArgs){.to = cast, .from = d_bias});
        d_bias = cast;
    }
    kernel_bias_backward(pass->backend, &(BiasBackwardArgs){accumulator, d_bias});
}

/* It may allocate from the arena, and the caller frees that. */
static AttentionArgs attention_args(Pass *pass, const AttentionSaved *saved)
{
    const AttentionConfig *config = saved->config;
    bool causal = !saved->is_cross && !pass_in_encoder(pass);
    Qkv qkv = qkv_split(pass, config, saved->with_q, uses_kv_cache(pass) ? pass->kv_cache[pass->unit] : saved->with_kv);
    AttentionArgs args = {
        .out = saved->out,
        .softmax_stats = saved->softmax_stats,
        .q = qkv.q,
        .k = qkv.k,
        .v = qkv.v,
        .metadata = saved->is_cross ? pass->inputs->cross_attention : pass_token_inputs(pass)->attention,
        .head_dim = config->head_dim,
        .scale = (float)(config->scale > 0.0 ? config->scale : 1.0 / sqrt((double)config->head_dim)),
        .causal = causal,
        .sliding_window = causal ? config->sliding_window : 0,
        .dropout = saved->dropout,
    };
    /* A context-parallel rank without rows may still attend for the others. */
    bool attends = tensor_numel(args.q) || pass->placement->mesh.context.size > 1;
    if (attends && !saved->is_cross && config->bias.buckets)
        args.bias = bias_upload(pass, config);
    return args;
}

static const ContextMetadata *context_metadata_of(const Pass *pass, const AttentionSaved *saved)
{
    return saved->is_cross ? &pass->inputs->cross_context : &pass_token_inputs(pass)->context;
}

static KeyPrefetch keys_prefetch(Pass *pass, const AttentionSaved *saved)
{
    Qkv qkv = qkv_split(pass, saved->config, saved->with_q, saved->with_kv);
    AttentionArgs args = {.q = qkv.q, .k = qkv.k, .v = qkv.v, .head_dim = saved->config->head_dim};
    return context_attention_prefetch(pass, context_metadata_of(pass, saved), (AttentionLaunch){.forward = args});
}

static void attention_run(Pass *pass, const AttentionSaved *saved, AttentionLaunch launch)
{
    if (pass->placement->mesh.context.size > 1) {
        context_attention(pass, context_metadata_of(pass, saved), launch, saved->prefetch);
    } else if (tensor_numel(launch.forward.q)) {
        attention_count_flops(pass, &launch, 1.0);
        attention_launch(pass, launch);
    }
}

/* Rotates Q and K in place. The inverse rotation is the backward pass. */
static void rope_apply(Pass *pass, const AttentionConfig *config, Tensor qkv, bool inverse)
{
    if (!config->has_rope)
        return;
    Range q_and_k = {0, local_q_width(pass, config) + local_k_width(pass, config)};
    kernel_rope(pass->backend, &(RopeArgs){
                                   .x = tensor_slice_columns(qkv, q_and_k),
                                   .cos_sin_cache = pass->rope_table,
                                   .positions = pass_token_inputs(pass)->positions,
                                   .head_dim = config->head_dim,
                                   .inverse = inverse,
                               });
}

static void attention_backward(Pass *pass, const void *context)
{
    const AttentionSaved *saved = context;
    const AttentionConfig *config = saved->config;
    Tensor d_with_q = pass_alloc(pass, saved->with_q, saved->with_q.columns);
    Tensor d_with_kv = saved->is_cross ? pass_alloc(pass, saved->with_kv, saved->with_kv.columns) : d_with_q;
    Qkv d = qkv_split(pass, config, d_with_q, d_with_kv);

    int64_t arena_used = pass->arena->used;
    AttentionLaunch args = {
        .d_q = d.q,
        .d_k = d.k,
        .d_v = d.v,
        .d_out = tape_gradient(pass, saved->out),
        .forward = attention_args(pass, saved),
    };
    bool trains_bias = args.forward.bias.table.rows && !pass_spec(pass, config->bias.table)->frozen;
    if (trains_bias)
        args.d_bias = pass_alloc_f32(pass, d_with_q, tensor_numel(args.forward.bias.table));
    attention_run(pass, saved, args);
    if (trains_bias)
        bias_gradient_accumulate(pass, config, args.d_bias);
    pass->arena->used = arena_used;

    if (saved->is_cross)
        tape_accumulate(pass, saved->with_kv, d_with_kv);
    else
        rope_apply(pass, config, d_with_q, true);
    tape_accumulate(pass, saved->with_q, d_with_q);
}

/* `saved` comes with its config and inputs. */
static Tensor attention_forward(Pass *pass, AttentionSaved saved)
{
    const AttentionConfig *config = saved.config;
    Range heads = leaves_range(pass->placement->leaves, config->heads);
    saved.dropout = pass_dropout(pass, config->dropout);
    saved.dropout.first_head = heads.first;
    saved.out = tape_adopt(pass, pass_alloc_kept(pass, saved.with_q, saved.with_q.dtype, local_q_width(pass, config)));
    saved.softmax_stats = pass_alloc_kept(pass, saved.with_q, DTYPE_F32, 2 * heads.count);

    if (!pass->reuses_kept) {
        int64_t arena_used = pass->arena->used;
        attention_run(pass, &saved, (AttentionLaunch){.forward = attention_args(pass, &saved)});
        pass->arena->used = arena_used;
    }
    /* The keys travel during the rest of the unit. Without recomputation every layer would hold a buffer at once. */
    if (pass->recomputes && pass->placement->mesh.context.size > 1)
        saved.prefetch = keys_prefetch(pass, &saved);

    TAPE_RECORD(pass, attention_backward, saved, saved.out);
    return saved.out;
}

static void kv_cache_write(Pass *pass, const AttentionConfig *config, Tensor with_kv, Tensor slot_mapping)
{
    if (!uses_kv_cache(pass))
        return;
    int64_t width = 2 * local_k_width(pass, config);
    Tensor kv = tensor_slice_columns(with_kv, (Range){with_kv.columns - width, width});
    kernel_copy(pass->backend, &(CopyArgs){.to = pass->kv_cache[pass->unit], .from = kv, .to_rows = slot_mapping});
}

static void kv_cache_copy_slots(Pass *pass, const TokenInputs *inputs)
{
    if (!inputs->copy_sources.rows)
        return;
    Tensor cache = pass->kv_cache[pass->unit];
    kernel_copy(pass->backend, &(CopyArgs){.to = cache,
                                           .from = cache,
                                           .to_rows = inputs->copy_destinations,
                                           .from_rows = inputs->copy_sources});
}

Tensor nn_self_attention(Pass *pass, const AttentionConfig *config, Tensor qkv)
{
    rope_apply(pass, config, qkv, false);
    kv_cache_write(pass, config, qkv, pass_token_inputs(pass)->slot_mapping);
    kv_cache_copy_slots(pass, pass_token_inputs(pass));
    return attention_forward(pass, (AttentionSaved){.config = config, .with_q = qkv, .with_kv = qkv});
}

Tensor nn_cross_attention(Pass *pass, const AttentionConfig *config, Tensor q, Tensor kv)
{
    ASSERT(!config->has_rope);
    kv_cache_write(pass, config, kv, pass->inputs->encoder.slot_mapping);
    return attention_forward(pass, (AttentionSaved){.config = config, .is_cross = true, .with_q = q, .with_kv = kv});
}
