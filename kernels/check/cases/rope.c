/* The case for RoPE, which may rotate only a part of each head. */
#include "kernels/check/cases/cases.h"

void rope_case(KernelFixture *fixture)
{
    int64_t rows = fixture_size(fixture, 200);
    int64_t rotary_dim = 2 * fixture_width(fixture, 70);
    RopeArgs args = {.inverse = one_in(fixture, 2)};
    args.head_dim = rotary_dim + (one_in(fixture, 2) ? fixture_width(fixture, 40) : 0);
    args.x = fixture_activations(fixture, rows, args.head_dim * rng_integer(&fixture->rng, 1, 4), 1);
    args.cos_sin_cache = fixture_fp32_exact(fixture, 9, rotary_dim, -1, 1);
    args.positions = fixture_indices(fixture, rows, 0, 8);
    kernel_rope(fixture->backend, &args);
}
