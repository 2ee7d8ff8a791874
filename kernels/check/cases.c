#include "kernels/check/cases.h"

Tensor tokens_draw(Bench *bench, int64_t most_length)
{
    int64_t length = bench_size(bench, most_length);
    Tensor tokens = tensor_shape(DTYPE_F32, length * rng_integer(&bench->rng, 1, length > 40 ? 2 : 20), 1);
    tokens.length = length;
    return tokens;
}

Tensor activations_draw(Bench *bench, Tensor tokens, int64_t columns, double scale)
{
    Tensor tensor = bench_floats(bench, tokens.rows, columns, scale);
    tensor.length = tokens.length;
    return tensor;
}

PartitionedAxis axis_draw(Bench *bench, int most_parts, int64_t most_extent)
{
    int leaves = chance(bench, 3) ? 1 : (int)rng_integer(&bench->rng, 2, 11);
    PartitionedAxis axis = {.leaves = {leaves, {0, leaves}}};
    for (Range *owned = &axis.leaves.owned; owned->count > 1 && chance(bench, 3);)
        *owned = chance(bench, 2) ? tree_left(*owned) : tree_right(*owned);
    axis.parts = (int)rng_integer(&bench->rng, 1, most_parts);
    for (int i = 0; i < axis.parts; i++)
        axis.extents[i] = round_up(leaves - 1 + bench_size(bench, most_extent / (bench->config.brief ? 16 : 1)),
                                   bench->aligned ? 8 * leaves : 1);
    return axis;
}

PanelTypes panel_types_draw(const Bench *bench)
{
    static const DType plain[] = {DTYPE_BF16, DTYPE_F16, DTYPE_F32};
    const CheckConfig *trial = &bench->config;
    uint32_t drawn = 1u << ((trial->seed + trial->seed / 2) % 2 ? DTYPE_I8 : DTYPE_FP8);
    drawn |= trial->fast ? 0 : 1u << plain[(trial->seed + trial->seed / 3) % 3];
    PanelTypes types = {0};
    for (DType dtype = 0; dtype <= DTYPE_FP8; dtype++)
        if ((trial->usage ? trial->usage->panel_types : drawn) >> dtype & 1)
            types.items[types.count++] = dtype;
    return types;
}
