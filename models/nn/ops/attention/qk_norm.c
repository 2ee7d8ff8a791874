/* QK-norm: RMSNorm on the queries and keys, of each head as in Qwen3, or across all heads as in MiniMax-M2. */
#include "models/nn/ops.h"
#include "models/nn/tape.h"

/* The parts of a fused projection. */
enum { PART_Q, PART_K, PART_V };

typedef struct {
    const AttentionConfig *config;
    const QkNorm *norm;
    Tensor qkv, out;
    Tensor inverse_rms; /* [tokens, a column for each group that is normalised] */
} QkNormSaved;

/* Where this rank's Q, K or V lies. */
typedef struct {
    const Norm *norm;
    Range columns;        /* in qkv */
    Range rms_columns;    /* in inverse_rms */
    int64_t global_width; /* over all ranks */
} PartLayout;

static bool norms_across_heads(const Pass *pass, const QkNorm *norm)
{
    return pass_spec(pass, norm->q.weight)->parallel_style == COLUMN_PARALLEL;
}

static PartLayout part_layout(const Pass *pass, const QkNormSaved *saved, int part)
{
    const AttentionConfig *config = saved->config;
    PartitionedAxis head_axis = {
        .leaves = pass->placement->leaves,
        .parts = 3,
        .extents = {config->heads, config->kv_heads, config->kv_heads},
    };
    Range heads = partitioned_axis_part(&head_axis, part);
    return (PartLayout){
        .norm = part == PART_Q ? &saved->norm->q : &saved->norm->k,
        .columns = {heads.first * config->head_dim, heads.count * config->head_dim},
        .rms_columns = norms_across_heads(pass, saved->norm) ? (Range){part, 1} : heads,
        .global_width = head_axis.extents[part] * config->head_dim,
    };
}

/* V passes through unchanged, and so does its gradient. */
static void values_copy(Pass *pass, const QkNormSaved *saved, Tensor to, Tensor from)
{
    Range columns = part_layout(pass, saved, PART_V).columns;
    kernel_copy(pass->backend,
                &(CopyArgs){.to = tensor_slice_columns(to, columns), .from = tensor_slice_columns(from, columns)});
}

/* A norm across heads needs sums over all ranks' columns: of qkv * qkv, or given `d_out`, of d_out * weight * qkv.
 * Returns [2, tokens], for Q and for K, or an absent tensor for norms of single heads. */
static Tensor row_sums_all_reduce(Pass *pass, const QkNormSaved *saved, Tensor d_out)
{
    if (!norms_across_heads(pass, saved->norm))
        return (Tensor){0};
    Tensor qkv = saved->qkv;
    int64_t leaves = pass->placement->leaves.owned.count;
    Tensor leaf_sums = arena_alloc_tensor(pass->arena, tensor_shape(DTYPE_F32, leaves, 2 * qkv.rows));
    Tensor sums = tensor_shape(DTYPE_F32, 2, qkv.rows);
    sums.data = leaves > 1 ? arena_alloc_tensor(pass->arena, sums).data : leaf_sums.data;
    for (int part = PART_Q; part <= PART_K; part++) {
        PartLayout layout = part_layout(pass, saved, part);
        kernel_row_dots(pass->backend, &(RowDotsArgs){
                                           .dots = tensor_slice_columns(leaf_sums, (Range){part * qkv.rows, qkv.rows}),
                                           .a = tensor_slice_columns(d_out.data ? d_out : qkv, layout.columns),
                                           .b = tensor_slice_columns(qkv, layout.columns),
                                           .weight = d_out.data ? pass_weight(pass, layout.norm->weight) : (Tensor){0},
                                       });
    }
    if (leaves > 1)
        kernel_tree_reduce(pass->backend,
                           &(TreeReduceArgs){.out = tensor_flatten(sums), .parts = leaf_sums, .reduction = REDUCE_SUM});
    pass_all_reduce(pass, sums, REDUCE_SUM);
    return sums;
}

static void qk_norm_backward(Pass *pass, const void *context)
{
    const QkNormSaved *saved = context;
    Tensor qkv = saved->qkv;
    Tensor d_out = tape_gradient(pass, saved->out);
    Tensor d_qkv = pass_alloc(pass, qkv, qkv.columns);
    Tensor sums = row_sums_all_reduce(pass, saved, d_out);
    for (int part = PART_Q; part <= PART_K; part++) {
        PartLayout layout = part_layout(pass, saved, part);
        NormBackwardArgs args = {
            .d_x = tensor_slice_columns(d_qkv, layout.columns),
            .accumulator = pass_accumulator(pass, layout.norm->weight),
            .d_out = tensor_slice_columns(d_out, layout.columns),
            .x = tensor_slice_columns(qkv, layout.columns),
            .inverse_rms = tensor_slice_columns(saved->inverse_rms, layout.rms_columns),
            .weight = pass_weight(pass, layout.norm->weight),
            .partitioned = {tensor_slice_rows(sums, (Range){part, 1}), layout.global_width},
        };
        kernel_norm_backward(pass->backend, &args);
    }
    values_copy(pass, saved, d_qkv, d_out);
    tape_accumulate(pass, qkv, d_qkv);
}

Tensor nn_qk_norm(Pass *pass, const AttentionConfig *config, const QkNorm *norm, Tensor qkv)
{
    QkNormSaved saved = {.config = config, .norm = norm, .qkv = qkv, .out = tape_output(pass, qkv, qkv.columns)};
    saved.inverse_rms = pass_alloc_f32(pass, qkv, range_end(part_layout(pass, &saved, PART_K).rms_columns));
    Tensor sums = row_sums_all_reduce(pass, &saved, (Tensor){0});
    for (int part = PART_Q; part <= PART_K; part++) {
        PartLayout layout = part_layout(pass, &saved, part);
        NormForwardArgs args = {
            .out = tensor_slice_columns(saved.out, layout.columns),
            .inverse_rms = tensor_slice_columns(saved.inverse_rms, layout.rms_columns),
            .x = tensor_slice_columns(qkv, layout.columns),
            .weight = pass_weight(pass, layout.norm->weight),
            .epsilon = layout.norm->eps,
            .partitioned = {tensor_slice_rows(sums, (Range){part, 1}), layout.global_width},
        };
        kernel_norm_forward(pass->backend, &args);
    }
    values_copy(pass, &saved, saved.out, qkv);
    TAPE_RECORD(pass, qk_norm_backward, saved, saved.out);
    return saved.out;
}
