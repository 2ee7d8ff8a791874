/* Cases for the elementwise kernels. */
#include "kernels/check/cases/cases.h"

void copy_case(KernelFixture *fixture)
{
    int64_t rows = fixture_size(fixture, 60);
    int64_t columns = fixture_width(fixture, 5000);
    CopyArgs args = {0};
    args.to = fixture_activations(fixture, rows, columns, 1);
    args.from = one_in(fixture, 3) ? fixture_fp32_exact(fixture, rows, columns, -1, 1)
                                   : fixture_activations(fixture, rows, columns, 1);
    if (one_in(fixture, 3))
        args.to_rows = fixture_permutation(fixture, rows);
    if (one_in(fixture, 3))
        args.from_rows = fixture_indices(fixture, fixture_size(fixture, rows), 0, rows - 1);
    kernel_copy(fixture->backend, &args);
}

void clear_case(KernelFixture *fixture)
{
    int64_t columns = fixture_width(fixture, 9000);
    Tensor tensor =
        one_in(fixture, 2) ? fixture_integers(fixture, 3, columns, 64) : fixture_weights(fixture, 3, columns, 1, 2);
    kernel_clear(fixture->backend, &(ClearArgs){tensor});
}

void add_case(KernelFixture *fixture)
{
    int64_t rows = fixture_size(fixture, 20);
    int64_t columns = fixture_width(fixture, 5000);
    bool gradients = one_in(fixture, 2);
    Tensor tensors[3];
    for (int i = 0; i < 3; i++)
        tensors[i] = gradients ? fixture_gradient(fixture, rows, columns, fixture->config.fast ? 20 : 64)
                               : fixture_activations(fixture, rows, columns, 1);
    kernel_add(fixture->backend, &(AddArgs){tensors[rng_integer(&fixture->rng, 0, 2)], tensors[1], tensors[2]});
}

void tree_reduce_case(KernelFixture *fixture)
{
    int64_t columns = fixture_width(fixture, 20000);
    TreeReduceArgs args = {.reduction = one_in(fixture, 3) ? REDUCE_MAX : REDUCE_SUM};
    args.out = fixture_activations(fixture, 1, columns, 1);
    args.parts = fixture_activations(fixture, rng_integer(&fixture->rng, 2, 11), columns, 1);
    kernel_tree_reduce(fixture->backend, &args);
}

void dropout_case(KernelFixture *fixture)
{
    int64_t rows = fixture_size(fixture, 100);
    DropoutArgs args = {.x = fixture_activations(fixture, rows, fixture_width(fixture, 400), 1)};
    args.out = fixture_activations(fixture, rows, args.x.columns, 1);
    args.dropout = dropout_draw(fixture);
    args.first_column = fixture_size(fixture, 1000) - 1;
    args.dropout.jitter = fixture->config.seed % 4 == 1 ? 0.4f : 0.0f;
    kernel_dropout(fixture->backend, &args);
}
