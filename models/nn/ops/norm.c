#include "models/nn/ops.h"
#include "models/nn/tape.h"

/* A centred norm keeps its means beside its inverse deviations. */
static Tensor means_in(Tensor statistics, const Norm *norm)
{
    return norm->is_layer_norm ? tensor_slice_columns(statistics, (Range){1, 1}) : (Tensor){0};
}

/* The record holds x and the addend, if any, and then the normed rows and their sum. */
static void norm_backward(Pass *pass, const TapeEntry *record)
{
    const Norm *norm = record->settings;
    bool adds = record->in[1].data != NULL;
    Tensor x = adds ? record->out[1] : record->in[0];
    Tensor d_normed = tape_gradient(pass, record->out[0]);
    if (d_normed.data) {
        Tensor d_x = pass_alloc(pass, x, x.columns);
        kernel_norm_backward(pass->backend, &(NormBackwardArgs){
                                                .d_x = d_x,
                                                .accumulator = pass_accumulator(pass, norm->weight),
                                                .d_out = d_normed,
                                                .d_prior = tape_gradient(pass, x),
                                                .x = x,
                                                .inverse_rms = tensor_slice_columns(record->saved, (Range){0, 1}),
                                                .weight = pass_weight(pass, norm->weight),
                                                .means = means_in(record->saved, norm),
                                            });
        if (norm->is_layer_norm)
            pass_bias_gradient(pass, d_normed, norm->bias);
        tape_replace(pass, x, d_x);
    }
    if (adds) {
        tape_accumulate(pass, record->in[0], tape_gradient(pass, x));
        tape_accumulate(pass, record->in[1], tape_gradient(pass, x));
    }
}

NormedSum nn_add_norm(Pass *pass, Tensor x, Tensor addend, const Norm *norm)
{
    NormForwardArgs args = {.x = x, .addend = addend, .weight = pass_weight(pass, norm->weight), .epsilon = norm->eps};
    args.out = tape_output(pass, x, x.columns);
    Tensor statistics = pass_alloc_f32(pass, x, 1 + norm->is_layer_norm);
    args.inverse_rms = tensor_slice_columns(statistics, (Range){0, 1});
    args.means = means_in(statistics, norm);
    if (norm->is_layer_norm)
        args.bias = pass_weight(pass, norm->bias);
    if (addend.data)
        args.sum = tape_output(pass, x, x.columns);
    kernel_norm_forward(pass->backend, &args);
    tape_record(pass, (TapeEntry){.backward = norm_backward,
                                  .in = {x, addend},
                                  .out = {args.out, args.sum},
                                  .saved = statistics,
                                  .settings = norm});
    return (NormedSum){args.sum, args.out};
}

Tensor nn_norm(Pass *pass, Tensor x, const Norm *norm)
{
    return nn_add_norm(pass, x, (Tensor){0}, norm).normed;
}

/* This rank's columns of Q, K or V, and those of their statistics. */
typedef struct {
    Range columns, statistics;
    const Norm *norm;
    int64_t whole_width;
} HeadPart;

static bool heads_norm_as_one(const Pass *pass, const AttentionConfig *heads)
{
    return placement_spec(pass->placement, heads->q_norm.weight)->parallel_style == COLUMN_PARALLEL;
}

static HeadPart head_part(const Pass *pass, const AttentionConfig *heads, int part)
{
    PartitionedAxis axis = {pass->placement->leaves, 3, {heads->heads, heads->kv_heads, heads->kv_heads}};
    Range own = partitioned_axis_part(&axis, part);
    return (HeadPart){.columns = {own.first * heads->head_dim, own.count * heads->head_dim},
                      .statistics = heads_norm_as_one(pass, heads) ? (Range){part, 1} : own,
                      .norm = part ? &heads->k_norm : &heads->q_norm,
                      .whole_width = axis.extents[part] * heads->head_dim};
}

static void values_copy(Pass *pass, const AttentionConfig *heads, Tensor to, Tensor from)
{
    Range columns = head_part(pass, heads, 2).columns;
    kernel_copy(pass->backend,
                &(CopyArgs){.to = tensor_slice_columns(to, columns), .from = tensor_slice_columns(from, columns)});
}

/* Where heads are normed as one, the sums over all ranks of qkv * qkv, or of d_out * weight * qkv: a row for Q's and
 * one for K's. Otherwise absent. */
static Tensor whole_sums(Pass *pass, const AttentionConfig *heads, Tensor qkv, Tensor d_out)
{
    if (!heads_norm_as_one(pass, heads))
        return (Tensor){0};
    Tensor leaves =
        arena_alloc_tensor(pass->arena, tensor_shape(DTYPE_F32, pass->placement->leaves.owned.count, 2 * qkv.rows));
    Tensor sums = tensor_shape(DTYPE_F32, 2, qkv.rows);
    sums.data = leaves.rows > 1 ? arena_alloc_tensor(pass->arena, sums).data : leaves.data;
    for (int i = 0; i < 2; i++) {
        HeadPart part = head_part(pass, heads, i);
        kernel_row_dots(pass->backend, &(RowDotsArgs){
                                           .dots = tensor_slice_columns(leaves, (Range){i * qkv.rows, qkv.rows}),
                                           .a = tensor_slice_columns(d_out.data ? d_out : qkv, part.columns),
                                           .b = tensor_slice_columns(qkv, part.columns),
                                           .weight = d_out.data ? pass_weight(pass, part.norm->weight) : (Tensor){0},
                                       });
    }
    if (leaves.rows > 1)
        kernel_tree_reduce(pass->backend, &(TreeReduceArgs){tensor_flatten(sums), leaves, REDUCE_SUM});
    pass_all_reduce(pass, sums, REDUCE_SUM);
    return sums;
}

static void heads_backward(Pass *pass, const TapeEntry *record)
{
    Tensor qkv = record->in[0];
    Tensor d_out = tape_gradient(pass, record->out[0]);
    Tensor d_qkv = pass_alloc(pass, qkv, qkv.columns);
    Tensor sums = whole_sums(pass, record->settings, qkv, d_out);
    for (int i = 0; i < 2; i++) {
        HeadPart part = head_part(pass, record->settings, i);
        kernel_norm_backward(pass->backend,
                             &(NormBackwardArgs){
                                 .d_x = tensor_slice_columns(d_qkv, part.columns),
                                 .accumulator = pass_accumulator(pass, part.norm->weight),
                                 .d_out = tensor_slice_columns(d_out, part.columns),
                                 .x = tensor_slice_columns(qkv, part.columns),
                                 .inverse_rms = tensor_slice_columns(record->saved, part.statistics),
                                 .weight = pass_weight(pass, part.norm->weight),
                                 .partitioned = {tensor_slice_rows(sums, (Range){i, 1}), part.whole_width},
                             });
    }
    values_copy(pass, record->settings, d_qkv, d_out);
    tape_accumulate(pass, qkv, d_qkv);
}

Tensor nn_qk_norm(Pass *pass, const AttentionConfig *heads, Tensor qkv)
{
    Tensor out = tape_output(pass, qkv, qkv.columns);
    Tensor statistics = pass_alloc_f32(pass, qkv, head_part(pass, heads, 2).statistics.first);
    Tensor sums = whole_sums(pass, heads, qkv, (Tensor){0});
    for (int i = 0; i < 2; i++) {
        HeadPart part = head_part(pass, heads, i);
        kernel_norm_forward(pass->backend,
                            &(NormForwardArgs){
                                .out = tensor_slice_columns(out, part.columns),
                                .inverse_rms = tensor_slice_columns(statistics, part.statistics),
                                .x = tensor_slice_columns(qkv, part.columns),
                                .weight = pass_weight(pass, part.norm->weight),
                                .epsilon = part.norm->eps,
                                .partitioned = {tensor_slice_rows(sums, (Range){i, 1}), part.whole_width},
                            });
    }
    values_copy(pass, heads, out, qkv);
    tape_record(
        pass,
        (TapeEntry){.backward = heads_backward, .in = {qkv}, .out = {out}, .saved = statistics, .settings = heads});
    return out;
}
