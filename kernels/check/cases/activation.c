/* Cases for the activation functions. */
#include "kernels/check/cases/cases.h"

/* Picks by the seed, or else the activation that is the config's variant among those that the run uses. */
static Activation activation_draw(KernelFixture *fixture)
{
    if (!fixture->config.usage)
        return (Activation)(fixture->config.seed % (ACTIVATION_RELU + 1));
    uint32_t left = fixture->config.usage->activations;
    for (int skipped = 0; skipped < fixture->config.variant; skipped++)
        left &= left - 1;
    return (Activation)__builtin_ctz(left);
}

void gated_activation_forward_case(KernelFixture *fixture)
{
    int64_t rows = fixture_size(fixture, 100);
    GatedActivationForwardArgs args = {.out = fixture_activations(fixture, rows, fixture_width(fixture, 400), 1)};
    args.x = fixture_activations(fixture, rows, 2 * args.out.columns, one_in(fixture, 3) ? 120 : 5);
    args.activation = activation_draw(fixture);
    if (fixture->config.seed % 4 == 1)
        args.row_count = fixture_indices(fixture, 1, 0, rows);
    kernel_gated_activation_forward(fixture->backend, &args);
}

void gated_activation_backward_case(KernelFixture *fixture)
{
    int64_t rows = fixture_size(fixture, 100);
    GatedActivationBackwardArgs args = {.d_out = fixture_activations(fixture, rows, fixture_width(fixture, 400), 1)};
    args.x = fixture_activations(fixture, rows, 2 * args.d_out.columns, one_in(fixture, 3) ? 120 : 5);
    args.d_x = fixture_activations(fixture, rows, args.x.columns, 1);
    args.activation = activation_draw(fixture);
    if (fixture->config.seed % 4 == 1)
        args.row_count = fixture_indices(fixture, 1, 0, rows);
    kernel_gated_activation_backward(fixture->backend, &args);
}

void activation_case(KernelFixture *fixture)
{
    int64_t rows = fixture_size(fixture, 100);
    int64_t width = fixture_width(fixture, 400);
    ActivationArgs args = {.x = fixture_activations(fixture, rows, width, one_in(fixture, 3) ? 30 : 3)};
    args.out = fixture_activations(fixture, rows, width, 1);
    if (fixture->config.seed % 2)
        args.d_out = fixture_activations(fixture, rows, width, 1);
    args.activation = activation_draw(fixture);
    kernel_activation(fixture->backend, &args);
}
