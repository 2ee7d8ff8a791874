/* Timed cases of dense matrix products. */
#include "launch/audit/roofline/cases.h"

/* The depth has a leaf for each KV head where tensor parallelism would cut it. */
static PartitionedAxis depth_axis(const Rig *rig, int64_t depth, bool is_cut)
{
    PartitionedAxis axis = partitioned_axis_whole(depth);
    int64_t leaves = is_cut ? rig->workload.model->kv_heads : 1;
    axis.leaves = (Leaves){leaves, {0, leaves}};
    return axis;
}

static bool is_row_parallel(Matrix matrix)
{
    return matrix == MATRIX_OUT || matrix == MATRIX_DOWN;
}

static MatrixShape product_count(Rig *rig, const TimedCase *timed)
{
    MatrixShape weight = matrix_shape(rig->workload.model, timed->matrix);
    rig->flops = 2.0 * (double)(rig_rows(rig) * weight.outputs * weight.inputs);
    return weight;
}

Tensor weights_prepare(Rig *rig, const TimedCase *timed, int64_t count)
{
    MatrixShape weight = matrix_shape(rig->workload.model, timed->matrix);
    bool in_panels = timed->scaled || (rig->workload.decoding && rig->numerics.choice == NUMERICS_EXACT);
    DType dtype = timed->scaled ? timed->scaled : in_panels ? DTYPE_BF16 : rig->numerics.weight;
    Tensor shape =
        tensor_shape(dtype, count * round_up(weight.outputs, in_panels && count > 1 ? PANEL_ROWS : 1), weight.inputs);
    shape.in_panels = in_panels;
    return rig_tensor(rig, shape, TRAFFIC_ONCE, -0.05f, 0.05f);
}

GradientAccumulator gradients_prepare(Rig *rig, const TimedCase *timed, int64_t count)
{
    MatrixShape weight = matrix_shape(rig->workload.model, timed->matrix);
    Tensor shape = tensor_shape(rig->numerics.gradient, count * weight.outputs, weight.inputs);
    return rig_sink(rig, rig_tensor(rig, shape, TRAFFIC_TWICE, -1.0f, 1.0f));
}

void forward_prepare(Rig *rig, const TimedCase *timed)
{
    MatrixShape weight = product_count(rig, timed);
    bool gives_floats = timed->matrix == MATRIX_HEAD && rig->workload.decoding;
    MatmulArgs args = {.b_transposed = true, .inner = depth_axis(rig, weight.inputs, is_row_parallel(timed->matrix))};
    args.out = rig_tokens(rig, gives_floats ? DTYPE_F32 : rig->numerics.activation, weight.outputs);
    args.a = rig_activations(rig, weight.inputs);
    args.b = weights_prepare(rig, timed, 1);
    rig_matmul(rig, &args);
}

void input_gradient_prepare(Rig *rig, const TimedCase *timed)
{
    MatrixShape weight = product_count(rig, timed);
    MatmulArgs args = {.inner = depth_axis(rig, weight.outputs, !is_row_parallel(timed->matrix))};
    args.out = rig_activations(rig, weight.inputs);
    args.a = rig_activations(rig, weight.outputs);
    args.b = weights_prepare(rig, timed, 1);
    rig_matmul(rig, &args);
}

void weight_gradient_prepare(Rig *rig, const TimedCase *timed)
{
    MatrixShape weight = product_count(rig, timed);
    WeightGradientArgs args = {.accumulator = gradients_prepare(rig, timed, 1)};
    args.d_out = rig_activations(rig, weight.outputs);
    args.x = rig_activations(rig, weight.inputs);
    rig_weight_gradient(rig, &args);
}
