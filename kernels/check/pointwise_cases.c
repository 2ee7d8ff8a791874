/* Cases for the kernels that work element by element. */
#include "kernels/check/cases.h"

void copy_case(Bench *bench)
{
    int64_t rows = bench_size(bench, 60);
    int64_t columns = bench_width(bench, 5000);
    CopyArgs args = {0};
    args.to = bench_floats(bench, rows, columns, 1);
    args.from = chance(bench, 3) ? bench_state(bench, rows, columns, -1, 1) : bench_floats(bench, rows, columns, 1);
    if (chance(bench, 3))
        args.to_rows = bench_permutation(bench, rows);
    if (chance(bench, 3))
        args.from_rows = bench_indices(bench, bench_size(bench, rows), 0, rows - 1);
    kernel_copy(bench->backend, &args);
}

void clear_case(Bench *bench)
{
    int64_t columns = bench_width(bench, 9000);
    Tensor tensor = chance(bench, 2) ? bench_integers(bench, 3, columns, 64) : bench_weights(bench, 3, columns, 1, 2);
    kernel_clear(bench->backend, &(ClearArgs){tensor});
}

void add_case(Bench *bench)
{
    int64_t rows = bench_size(bench, 20);
    int64_t columns = bench_width(bench, 5000);
    bool gradients = chance(bench, 2);
    Tensor tensors[3];
    for (int i = 0; i < 3; i++)
        tensors[i] = gradients ? bench_gradient(bench, rows, columns, bench->config.fast ? 20 : 64)
                               : bench_floats(bench, rows, columns, 1);
    kernel_add(bench->backend, &(AddArgs){tensors[rng_integer(&bench->rng, 0, 2)], tensors[1], tensors[2]});
}

void tree_reduce_case(Bench *bench)
{
    int64_t columns = bench_width(bench, 20000);
    TreeReduceArgs args = {.reduction = chance(bench, 3) ? REDUCE_MAX : REDUCE_SUM};
    args.out = bench_floats(bench, 1, columns, 1);
    args.parts = bench_floats(bench, rng_integer(&bench->rng, 2, 11), columns, 1);
    kernel_tree_reduce(bench->backend, &args);
}

/* The brief check meets each type, and the longer ones each with every alignment. */
void bias_forward_case(Bench *bench)
{
    int64_t rows = bench_size(bench, 100);
    BiasOrScaleArgs args = {.x = bench_floats(bench, rows, bench_width(bench, 600), 1)};
    args.vector = bench_weights(bench, args.x.columns, 1, -1, 1);
    args.multiplies = bench->config.seed % 2;
    kernel_bias_forward(bench->backend, &args);
}

void bias_backward_case(Bench *bench)
{
    Tensor tokens = tokens_draw(bench, 600);
    BiasBackwardArgs args = {.d_out = activations_draw(bench, tokens, bench_width(bench, 300), 1)};
    args.accumulator = bench_sink(bench, args.d_out.columns, 1);
    kernel_bias_backward(bench->backend, &args);
}

void dropout_case(Bench *bench)
{
    int64_t rows = bench_size(bench, 100);
    DropoutArgs args = {.x = bench_floats(bench, rows, bench_width(bench, 400), 1)};
    args.out = bench_floats(bench, rows, args.x.columns, 1);
    args.dropout = dropout_draw(bench);
    args.first_column = bench_size(bench, 1000) - 1;
    args.dropout.jitter = bench->config.seed % 4 == 1 ? 0.4f : 0.0f;
    kernel_dropout(bench->backend, &args);
}

void rotary_case(Bench *bench)
{
    int64_t rows = bench_size(bench, 200);
    int64_t size = 2 * bench_width(bench, 70);
    RopeArgs args = {.inverse = chance(bench, 2)};
    args.head_dim = size + (chance(bench, 2) ? bench_width(bench, 40) : 0);
    args.x = bench_floats(bench, rows, args.head_dim * rng_integer(&bench->rng, 1, 4), 1);
    args.cos_sin_cache = bench_state(bench, 9, size, -1, 1);
    args.positions = bench_indices(bench, rows, 0, 8);
    kernel_rotary(bench->backend, &args);
}

static Activation activation_draw(Bench *bench)
{
    if (!bench->config.usage)
        return (Activation)(bench->config.seed % (ACTIVATION_RELU + 1));
    uint32_t left = bench->config.usage->activations;
    for (int form = 0; form < bench->config.variant; form++)
        left &= left - 1;
    return (Activation)__builtin_ctz(left);
}

void swiglu_forward_case(Bench *bench)
{
    int64_t rows = bench_size(bench, 100);
    GatedActivationForwardArgs args = {.out = bench_floats(bench, rows, bench_width(bench, 400), 1)};
    args.x = bench_floats(bench, rows, 2 * args.out.columns, chance(bench, 3) ? 120 : 5);
    args.activation = activation_draw(bench);
    if (bench->config.seed % 4 == 1)
        args.row_count = bench_indices(bench, 1, 0, rows);
    kernel_swiglu_forward(bench->backend, &args);
}

void swiglu_backward_case(Bench *bench)
{
    int64_t rows = bench_size(bench, 100);
    GatedActivationBackwardArgs args = {.d_out = bench_floats(bench, rows, bench_width(bench, 400), 1)};
    args.x = bench_floats(bench, rows, 2 * args.d_out.columns, chance(bench, 3) ? 120 : 5);
    args.d_x = bench_floats(bench, rows, args.x.columns, 1);
    args.activation = activation_draw(bench);
    if (bench->config.seed % 4 == 1)
        args.row_count = bench_indices(bench, 1, 0, rows);
    kernel_swiglu_backward(bench->backend, &args);
}

void gelu_case(Bench *bench)
{
    int64_t rows = bench_size(bench, 100);
    int64_t width = bench_width(bench, 400);
    ActivationArgs args = {.x = bench_floats(bench, rows, width, chance(bench, 3) ? 30 : 3)};
    args.out = bench_floats(bench, rows, width, 1);
    if (bench->config.seed % 2)
        args.d_out = bench_floats(bench, rows, width, 1);
    args.activation = activation_draw(bench);
    kernel_gelu(bench->backend, &args);
}
