/* Attention's record holds [Q, K, V] as its one input, or for cross-attention Q and then [K, V]. */
#include <math.h>

#include "models/nn/tape.h"
#include "models/nn/trade.h"

typedef struct {
    Tensor q, k, v;
} Projections;

static bool record_is_self(const Record *record)
{
    return record->in[1].data == NULL;
}

static bool pass_caches(const Pass *pass)
{
    return pass->cache && !pass_in_encoder(pass);
}

static int64_t query_width(const Pass *pass, const Heads *heads)
{
    return leaves_span(attention_leaves(pass), heads->heads * heads->head_size).count;
}

static int64_t key_width(const Pass *pass, const Heads *heads)
{
    return leaves_span(attention_leaves(pass), heads->kv_heads * heads->head_size).count;
}

/* The last columns of `with_keys` are K and V. */
static Projections projections_split(const Pass *pass, const Heads *heads, Tensor with_queries, Tensor with_keys)
{
    int64_t width = key_width(pass, heads);
    return (Projections){
        .q = tensor_columns(with_queries, (Range){0, query_width(pass, heads)}),
        .k = tensor_columns(with_keys, (Range){with_keys.columns - 2 * width, width}),
        .v = tensor_columns(with_keys, (Range){with_keys.columns - width, width}),
    };
}

/* This rank's heads, among the rows that it holds of a bias's table. */
static Range bias_rows(const Pass *pass, const Heads *heads)
{
    Range own = leaves_span(attention_leaves(pass), heads->heads);
    return (Range){own.first - leaves_span(pass->place->leaves, heads->heads).first, own.count};
}

static RelativeBias bias_upload(Pass *pass, const Heads *heads)
{
    const PositionBias *bias = &heads->bias;
    return (RelativeBias){tensor_rows(pass_weight(pass, bias->table), bias_rows(pass, heads)),
                          inputs_upload_indices(pass->backend, pass->arena, bias->buckets, 2 * bias->reach + 1, 1)};
}

/* The rows' shares add up as those of any bias do, with this rank's heads of the table as one vector. */
static void bias_gradient(Pass *pass, const Heads *heads, Tensor d_bias)
{
    GradientSink sink = pass_sink(pass, heads->bias.table);
    void *sums = tensor_rows(sink.sums, bias_rows(pass, heads)).data;
    sink.sums = tensor_shape(sink.sums.dtype, d_bias.columns, 1);
    sink.sums.data = sums;
    Tensor shares = d_bias;
    if (pass->place->numerics.activation != d_bias.dtype) {
        shares = pass_take(pass, d_bias, d_bias.columns);
        kernel_copy(pass->backend, &(CopyArgs){.to = shares, .from = d_bias});
    }
    kernel_bias_backward(pass->backend, &(BiasBackwardArgs){sink, shares});
}

static AttentionArgs attention_args(Pass *pass, const Record *record, bool backward)
{
    const Heads *heads = record->settings;
    bool self = record_is_self(record);
    bool causal = self && !pass_in_encoder(pass);
    Tensor with_keys = pass_caches(pass) ? pass->cache[pass->unit] : record->in[self ? 0 : 1];
    Projections projections = projections_split(pass, heads, record->in[0], with_keys);
    AttentionArgs args = {
        .out = record->out[0],
        .statistics = record->saved,
        .q = projections.q,
        .k = projections.k,
        .v = projections.v,
        .keys = self ? pass_strand(pass)->keys : pass->inputs->cross_keys,
        .head_size = heads->head_size,
        .scale = (float)(heads->scale > 0.0 ? heads->scale : 1.0 / sqrt((double)heads->head_size)),
        .causal = causal,
        .window = causal ? heads->window : 0,
        .dropout = record->dropout,
    };
    if (tensor_count(args.q) && self && heads->bias.buckets)
        args.bias = bias_upload(pass, heads);
    if (tensor_count(args.q))
        args.workspace =
            arena_take(pass->arena, pass->backend->kernels.attention_workspace(pass->backend, &args, backward));
    pass->flops +=
        (backward ? 10.0 : 4.0) * (double)tensor_count(args.q) * (double)args.keys.most_keys / (causal ? 2 : 1);
    return args;
}

static void queries_and_keys_turn(Pass *pass, const Heads *heads, Tensor qkv, bool turn_back)
{
    Tensor turned = tensor_columns(qkv, (Range){0, query_width(pass, heads) + key_width(pass, heads)});
    if (heads->rotary)
        kernel_rotary(pass->backend, &(RotaryArgs){turned, pass->rotary_table, pass_strand(pass)->key_positions,
                                                   heads->head_size, turn_back});
}

static void attention_backward(Pass *pass, const Record *record)
{
    const Heads *heads = record->settings;
    bool self = record_is_self(record);
    Tensor d_first = pass_take(pass, record->in[0], record->in[0].columns);
    Tensor d_second = self ? d_first : pass_take(pass, record->in[1], record->in[1].columns);
    Projections d = projections_split(pass, heads, d_first, d_second);

    int64_t used = pass->arena->used;
    AttentionBackwardArgs args = {d.q, d.k, d.v, tape_gradient(pass, record->out[0]),
                                  attention_args(pass, record, true)};
    bool bias_learns = args.forward.bias.table.rows && !placement_spec(pass->place, heads->bias.table)->frozen;
    if (bias_learns)
        args.d_bias = pass_take_floats(pass, d_first, tensor_count(args.forward.bias.table));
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

static Tensor attention_forward(Pass *pass, const Heads *heads, Tensor first, Tensor second)
{
    Record record = {attention_backward, .in = {first, second}, .settings = heads,
                     .dropout = pass_dropout(pass, heads->dropout)};
    record.dropout.first_head = leaves_span(attention_leaves(pass), heads->heads).first;
    record.out[0] = tape_output(pass, first, query_width(pass, heads));
    record.saved = pass_take_floats(pass, first, 2 * query_width(pass, heads) / heads->head_size);

    int64_t used = pass->arena->used;
    AttentionArgs args = attention_args(pass, &record, false);
    kernel_attention_forward(pass->backend, &args);
    pass->arena->used = used;

    tape_record(pass, record);
    return trade_for_positions(pass, heads, record.out[0], PARTS_Q);
}

/* The last columns of `with_keys` are K and V. */
static void cache_store(Pass *pass, const Heads *heads, Tensor with_keys, const Strand *strand)
{
    if (!pass_caches(pass))
        return;
    int64_t width = 2 * key_width(pass, heads);
    Tensor kv = tensor_columns(with_keys, (Range){with_keys.columns - width, width});
    kernel_copy(pass->backend, &(CopyArgs){.to = pass->cache[pass->unit], .from = kv, .to_rows = strand->cache_rows});
}

Tensor nn_self_attention(Pass *pass, const Heads *heads, Tensor qkv)
{
    qkv = trade_for_heads(pass, heads, qkv, PARTS_QKV, pass_strand(pass)->length);
    queries_and_keys_turn(pass, heads, qkv, false);
    cache_store(pass, heads, qkv, pass_strand(pass));
    return attention_forward(pass, heads, qkv, (Tensor){0});
}

Tensor nn_cross_attention(Pass *pass, const Heads *heads, Tensor q, Tensor kv)
{
    ASSERT(!heads->rotary);
    q = trade_for_heads(pass, heads, q, PARTS_Q, pass->inputs->tokens.length);
    kv = trade_for_heads(pass, heads, kv, PARTS_KV, pass->inputs->exhibits.length);
    cache_store(pass, heads, kv, &pass->inputs->exhibits);
    return attention_forward(pass, heads, q, kv);
}
