/* Draws the shapes that the cases of several kernels share. */
#include "kernels/check/cases/cases.h"

Tensor tokens_draw(KernelFixture *fixture, int64_t max_length)
{
    int64_t length = fixture_size(fixture, max_length);
    Tensor tokens = tensor_shape(DTYPE_F32, length * rng_integer(&fixture->rng, 1, length > 40 ? 2 : 20), 1);
    tokens.length = length;
    return tokens;
}

Tensor activations_draw(KernelFixture *fixture, Tensor tokens, int64_t columns, double scale)
{
    Tensor tensor = fixture_activations(fixture, tokens.rows, columns, scale);
    tensor.length = tokens.length;
    return tensor;
}

PartitionedAxis axis_draw(KernelFixture *fixture, int max_parts, int64_t max_extent)
{
    int leaves = one_in(fixture, 3) ? 1 : (int)rng_integer(&fixture->rng, 2, 11);
    PartitionedAxis axis = {.leaves = {leaves, {0, leaves}}};
    for (Range *owned = &axis.leaves.owned; owned->count > 1 && one_in(fixture, 3);)
        *owned = one_in(fixture, 2) ? tree_left(*owned) : tree_right(*owned);
    axis.parts = (int)rng_integer(&fixture->rng, 1, max_parts);
    for (int i = 0; i < axis.parts; i++)
        axis.extents[i] = round_up(leaves - 1 + fixture_size(fixture, max_extent / (fixture->config.brief ? 16 : 1)),
                                   fixture->aligned ? 8 * leaves : 1);
    return axis;
}

/* The first three seeds cover every type, and further ones cover each type with every alignment. */
PanelTypes panel_types_draw(const KernelFixture *fixture)
{
    static const DType plain[] = {DTYPE_BF16, DTYPE_F16, DTYPE_F32};
    const CheckConfig *config = &fixture->config;
    uint32_t drawn = 1u << ((config->seed + config->seed / 2) % 2 ? DTYPE_I8 : DTYPE_FP8);
    drawn |= config->fast ? 0 : 1u << plain[(config->seed + config->seed / 3) % 3];
    PanelTypes types = {0};
    for (DType dtype = 0; dtype <= DTYPE_FP8; dtype++)
        if ((config->usage ? config->usage->panel_types : drawn) >> dtype & 1)
            types.items[types.count++] = dtype;
    return types;
}
