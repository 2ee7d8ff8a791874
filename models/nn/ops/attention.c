/* Attention's record holds [Q, K, V] as its one input, or for cross-attention Q and then [K, V]. */
#include <math.h>

#include "models/nn/ops/context_parallel.h"
#include "models/nn/tape.h"

typedef struct {
    Tensor q, k, v;
} Projections;

static bool record_is_self(const TapeEntry *record)
{
    return record->in[1].data == NULL;
}

static bool pass_caches(const Pass *pass)
{
    return pass->kv_cache && !pass_in_encoder(pass);
}

static int64_t query_width(const Pass *pass, const AttentionConfig *heads)
{
    return leaves_range(attention_leaves(pass), heads->heads * heads->head_dim).count;
}

static int64_t key_width(const Pass *pass, const AttentionConfig *heads)
{
    return leaves_range(attention_leaves(pass), heads->kv_heads * heads->head_dim).count;
}

/* The last columns of `with_keys` are K and V. */
static Projections projections_split(const Pass *pass, const AttentionConfig *heads, Tensor with_queries,
                                     Tensor with_keys)
{
    int64_t width = key_width(pass, heads);
    return (Projections){
        .q = tensor_slice_columns(with_queries, (Range){0, query_width(pass, heads)}),
        .k = tensor_slice_columns(with_keys, (Range){with_keys.columns - 2 * width, width}),
        .v = tensor_slice_columns(with_keys, (Range){with_keys.columns - width, width}),
    };
}

/* This rank's heads, among the rows that it holds of a bias's table. */
static Range bias_rows(const Pass *pass, const AttentionConfig *heads)
{
    Range own = leaves_range(attention_leaves(pass), heads->heads);
    return (Range){own.first - leaves_range(pass->placement->leaves, heads->heads).first, own.count};
}

static RelativeBias bias_upload(Pass *pass, const AttentionConfig *heads)
{
    const PositionBias *bias = &heads->bias;
    return (RelativeBias){
        tensor_slice_rows(pass_weight(pass, bias->table), bias_rows(pass, heads)),
        inputs_upload_indices(pass->backend, pass->arena, bias->buckets, 2 * bias->max_distance + 1, 1)};
}

/* The rows' shares add up as those of any bias do, with this rank's heads of the table as one vector. */
static void bias_gradient(Pass *pass, const AttentionConfig *heads, Tensor d_bias)
{
    GradientAccumulator sink = pass_accumulator(pass, heads->bias.table);
    void *sums = tensor_slice_rows(sink.sums, bias_rows(pass, heads)).data;
    sink.sums = tensor_shape(sink.sums.dtype, d_bias.columns, 1);
    sink.sums.data = sums;
    Tensor shares = d_bias;
    if (pass->placement->numerics.activation != d_bias.dtype) {
        shares = pass_alloc(pass, d_bias, d_bias.columns);
        kernel_copy(pass->backend, &(CopyArgs){.to = shares, .from = d_bias});
    }
    kernel_bias_backward(pass->backend, &(BiasBackwardArgs){sink, shares});
}

static AttentionArgs attention_args(Pass *pass, const TapeEntry *record, bool backward)
{
    const AttentionConfig *heads = record->settings;
    bool self = record_is_self(record);
    bool causal = self && !pass_in_encoder(pass);
    Tensor with_keys = pass_caches(pass) ? pass->kv_cache[pass->unit] : record->in[self ? 0 : 1];
    Projections projections = projections_split(pass, heads, record->in[0], with_keys);
    AttentionArgs args = {
        .out = record->out[0],
        .softmax_stats = record->saved,
        .q = projections.q,
        .k = projections.k,
        .v = projections.v,
        .metadata = self ? pass_token_inputs(pass)->attention : pass->inputs->cross_attention,
        .head_dim = heads->head_dim,
        .scale = (float)(heads->scale > 0.0 ? heads->scale : 1.0 / sqrt((double)heads->head_dim)),
        .causal = causal,
        .sliding_window = causal ? heads->sliding_window : 0,
        .dropout = record->dropout,
    };
    if (tensor_numel(args.q) && self && heads->bias.buckets)
        args.bias = bias_upload(pass, heads);
    if (tensor_numel(args.q))
        args.workspace =
            arena_alloc(pass->arena, pass->backend->kernels.attention_workspace(pass->backend, &args, backward));
    pass->flops +=
        (backward ? 10.0 : 4.0) * (double)tensor_numel(args.q) * (double)args.metadata.max_keys / (causal ? 2 : 1);
    return args;
}

static void queries_and_keys_turn(Pass *pass, const AttentionConfig *heads, Tensor qkv, bool turn_back)
{
    Tensor turned = tensor_slice_columns(qkv, (Range){0, query_width(pass, heads) + key_width(pass, heads)});
    if (heads->has_rope)
        kernel_rope(pass->backend, &(RopeArgs){.x = turned,
                                               .cos_sin_cache = pass->rope_table,
                                               .positions = pass_token_inputs(pass)->all_positions,
                                               .head_dim = heads->head_dim,
                                               .inverse = turn_back});
}

static void attention_backward(Pass *pass, const TapeEntry *record)
{
    const AttentionConfig *heads = record->settings;
    bool self = record_is_self(record);
    Tensor d_first = pass_alloc(pass, record->in[0], record->in[0].columns);
    Tensor d_second = self ? d_first : pass_alloc(pass, record->in[1], record->in[1].columns);
    Projections d = projections_split(pass, heads, d_first, d_second);

    int64_t used = pass->arena->used;
    AttentionBackwardArgs args = {.d_q = d.q,
                                  .d_k = d.k,
                                  .d_v = d.v,
                                  .d_out = tape_gradient(pass, record->out[0]),
                                  .forward = attention_args(pass, record, true)};
    bool bias_learns = args.forward.bias.table.rows && !placement_spec(pass->placement, heads->bias.table)->frozen;
    if (bias_learns)
        args.d_bias = pass_alloc_f32(pass, d_first, tensor_numel(args.forward.bias.table));
    kernel_attention_backward(pass->backend, &args);
    if (bias_learns)
        bias_gradient(pass, heads, args.d_bias);
    pass->arena->used = used;

    if (self)
        queries_and_keys_turn(pass, heads, d_first, true);
    else
        tape_accumulate(pass, record->in[1], d_second);
    tape_accumulate(pass, record->in[0], d_first);
}

static Tensor attention_forward(Pass *pass, const AttentionConfig *heads, Tensor first, Tensor second)
{
    TapeEntry record = {.backward = attention_backward,
                        .in = {first, second},
                        .settings = heads,
                        .dropout = pass_dropout(pass, heads->dropout)};
    record.dropout.first_head = leaves_range(attention_leaves(pass), heads->heads).first;
    record.out[0] = tape_output(pass, first, query_width(pass, heads));
    record.saved = pass_alloc_f32(pass, first, 2 * query_width(pass, heads) / heads->head_dim);

    int64_t used = pass->arena->used;
    AttentionArgs args = attention_args(pass, &record, false);
    kernel_attention_forward(pass->backend, &args);
    pass->arena->used = used;

    tape_record(pass, record);
    return nn_all_to_all_positions(pass, heads, record.out[0], PARTS_Q);
}

/* The last columns of `with_keys` are K and V. */
static void cache_store(Pass *pass, const AttentionConfig *heads, Tensor with_keys, const TokenInputs *strand)
{
    if (!pass_caches(pass))
        return;
    int64_t width = 2 * key_width(pass, heads);
    Tensor kv = tensor_slice_columns(with_keys, (Range){with_keys.columns - width, width});
    kernel_copy(pass->backend,
                &(CopyArgs){.to = pass->kv_cache[pass->unit], .from = kv, .to_rows = strand->slot_mapping});
}

Tensor nn_self_attention(Pass *pass, const AttentionConfig *heads, Tensor qkv)
{
    qkv = nn_all_to_all_heads(pass, heads, qkv, PARTS_QKV, pass_token_inputs(pass)->length);
    queries_and_keys_turn(pass, heads, qkv, false);
    cache_store(pass, heads, qkv, pass_token_inputs(pass));
    return attention_forward(pass, heads, qkv, (Tensor){0});
}

Tensor nn_cross_attention(Pass *pass, const AttentionConfig *heads, Tensor q, Tensor kv)
{
    ASSERT(!heads->has_rope);
    q = nn_all_to_all_heads(pass, heads, q, PARTS_Q, pass->inputs->tokens.length);
    kv = nn_all_to_all_heads(pass, heads, kv, PARTS_KV, pass->inputs->encoder.length);
    cache_store(pass, heads, kv, &pass->inputs->encoder);
    return attention_forward(pass, heads, q, kv);
}
