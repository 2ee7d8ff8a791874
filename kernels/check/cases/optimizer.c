/* Cases for the kernels over parameters and optimizer state. */
#include "core/math/random.h"
#include "kernels/check/cases/cases.h"

static TensorRegion region_draw(KernelFixture *fixture)
{
    int64_t rows = fixture_size(fixture, 100);
    int64_t columns = one_in(fixture, 4) ? 1 : fixture_width(fixture, 400);
    TensorRegion region = {.values = fixture_fp32_exact(fixture, rows, columns + 8, -1, 1), .key = fixture->rng.key};
    region.values = one_in(fixture, 2) ? region.values : tensor_slice_columns(region.values, (Range){0, columns});
    region.first_row = fixture_size(fixture, 100000);
    region.first_column = fixture_size(fixture, 100000);
    return region;
}

void init_normal_case(KernelFixture *fixture)
{
    kernel_init_normal(fixture->backend, &(InitNormalArgs){region_draw(fixture), 1.0f, 0.02f});
}

void fingerprint_case(KernelFixture *fixture)
{
    uint64_t *sum = fixture_integers(fixture, 1, 1, 64).data;
    kernel_fingerprint(fixture->backend, &(FingerprintArgs){sum, region_draw(fixture)});
}

void sum_squares_case(KernelFixture *fixture)
{
    int64_t *limbs = fixture_integers(fixture, 1, SUM_SQUARES_LIMBS, 0).data;
    int64_t *overflow = fixture_integers(fixture, 1, 1, 0).data;
    for (int bits = 64; bits > 0; bits -= 24)
        kernel_sum_squares(
            fixture->backend,
            &(SumSquaresArgs){limbs, fixture_gradient(fixture, 3, fixture_width(fixture, 9000), bits), overflow});
}

static ClipResult *clip_result_upload(KernelFixture *fixture, ClipResult clip)
{
    return fixture_upload(fixture, tensor_shape(DTYPE_I64, 1, sizeof clip / sizeof(int64_t)), &clip).data;
}

void clip_gradient_norm_case(KernelFixture *fixture)
{
    int64_t count = SUM_SQUARES_LIMBS + fixture_size(fixture, 2000);
    int64_t *totals = POOL_NEW(fixture->pool, int64_t, count);
    for (int64_t limbs = rng_integer(&fixture->rng, 0, SUM_SQUARES_LIMBS - 1), i = 0; i < limbs; i++)
        totals[i] = rng_integer(&fixture->rng, 0, (int64_t)1 << 36);
    totals[rng_integer(&fixture->rng, SUM_SQUARES_LIMBS, count - 1)] = one_in(fixture, 3);
    ClipGradientNormArgs args = {.result = clip_result_upload(fixture, (ClipResult){0}),
                                 .max_norm = one_in(fixture, 4) ? 0.0 : 1.0};
    args.totals = fixture_upload(fixture, tensor_shape(DTYPE_I64, 1, count), totals);
    kernel_clip_gradient_norm(fixture->backend, &args);
}

void adamw_case(KernelFixture *fixture)
{
    int64_t columns = fixture_width(fixture, 9000);
    AdamwArgs args = {.factors = {.weight_decay_factor = 0.999f,
                                  .one_minus_beta1 = 0.1f,
                                  .beta2 = 0.99f,
                                  .one_minus_beta2 = 0.01f,
                                  .bias_correction2_rsqrt = 3.1f,
                                  .epsilon = 1e-8f,
                                  .step_size = 0.2f}};
    args.clip = clip_result_upload(
        fixture, (ClipResult){.scale = 0.7 * GRADIENT_RESOLUTION, .diverged = fixture->config.seed % 7 == 6});
    args.weights = fixture_fp32_exact(fixture, 3, columns, -1, 1);
    args.first_moment = fixture_fp32_exact(fixture, 3, columns, -0.1, 0.1);
    args.second_moment = fixture_fp32_exact(fixture, 3, columns, 0, 0.01);
    args.gradient = fixture_gradient(fixture, 3, columns, (int)rng_integer(&fixture->rng, 1, 64));

    if (fixture->config.seed % 4 != 3) {
        args.fingerprint.sum = fixture_integers(fixture, 1, 1, 64).data;
        for (int i = 0; i < COUNT_OF(args.fingerprint.keys); i++)
            args.fingerprint.keys[i] = random_bits(fixture->rng.key, (uint64_t)i);
        args.fingerprint.first_row = fixture_size(fixture, 100000);
        args.fingerprint.first_column = fixture_size(fixture, 100000);
    }

    /* The reference downcasts nothing, so there a copy stands in for it. Only an int64 gradient is zeroed by the
     * update. */
    Tensor weights_bf16 = fixture_weights(fixture, 3, columns, -1, 1);
    kernel_copy(fixture->backend, &(CopyArgs){.to = weights_bf16, .from = args.weights});
    args.weights_bf16 = fixture->uses_bf16 ? weights_bf16 : (Tensor){0};
    kernel_adamw(fixture->backend, &args);
    if (fixture->uses_bf16)
        kernel_clear(fixture->backend, &(ClearArgs){args.gradient});
    else
        kernel_copy(fixture->backend, &(CopyArgs){.to = weights_bf16, .from = args.weights});
}
