/* Cases for the kernels that work on the training state. */
#include "core/math/random.h"
#include "kernels/check/cases.h"

static TensorRegion patch_draw(Bench *bench)
{
    int64_t rows = bench_size(bench, 100);
    int64_t columns = chance(bench, 4) ? 1 : bench_width(bench, 400);
    TensorRegion patch = {.values = bench_state(bench, rows, columns + 8, -1, 1), .key = bench->rng.key};
    patch.values = chance(bench, 2) ? patch.values : tensor_slice_columns(patch.values, (Range){0, columns});
    patch.first_row = bench_size(bench, 100000);
    patch.first_column = bench_size(bench, 100000);
    return patch;
}

void initialise_case(Bench *bench)
{
    kernel_initialise(bench->backend, &(InitNormalArgs){patch_draw(bench), 1.0f, 0.02f});
}

void fingerprint_case(Bench *bench)
{
    uint64_t *sum = bench_integers(bench, 1, 1, 64).data;
    kernel_fingerprint(bench->backend, &(FingerprintArgs){sum, patch_draw(bench)});
}

void square_sum_case(Bench *bench)
{
    int64_t *limbs = bench_integers(bench, 1, SUM_SQUARES_LIMBS, 0).data;
    int64_t *fault = bench_integers(bench, 1, 1, 0).data;
    for (int bits = 64; bits > 0; bits -= 24)
        kernel_square_sum(bench->backend,
                          &(SumSquaresArgs){limbs, bench_gradient(bench, 3, bench_width(bench, 9000), bits), fault});
}

static ClipResult *verdict_place(Bench *bench, ClipResult verdict)
{
    return bench_given(bench, tensor_shape(DTYPE_I64, 1, sizeof verdict / sizeof(int64_t)), &verdict).data;
}

void clip_case(Bench *bench)
{
    int64_t count = SUM_SQUARES_LIMBS + bench_size(bench, 2000);
    int64_t *totals = POOL_NEW(bench->pool, int64_t, count);
    for (int64_t limbs = rng_integer(&bench->rng, 0, SUM_SQUARES_LIMBS - 1), i = 0; i < limbs; i++)
        totals[i] = rng_integer(&bench->rng, 0, (int64_t)1 << 36);
    totals[rng_integer(&bench->rng, SUM_SQUARES_LIMBS, count - 1)] = chance(bench, 3);
    ClipGradientNormArgs args = {.result = verdict_place(bench, (ClipResult){0}),
                                 .max_norm = chance(bench, 4) ? 0.0 : 1.0};
    args.totals = bench_given(bench, tensor_shape(DTYPE_I64, 1, count), totals);
    kernel_clip(bench->backend, &args);
}

void adamw_case(Bench *bench)
{
    int64_t columns = bench_width(bench, 9000);
    AdamwArgs args = {.factors = {.weight_decay_factor = 0.999f,
                                  .one_minus_beta1 = 0.1f,
                                  .beta2 = 0.99f,
                                  .one_minus_beta2 = 0.01f,
                                  .bias_correction2_rsqrt = 3.1f,
                                  .epsilon = 1e-8f,
                                  .step_size = 0.2f}};
    args.clip =
        verdict_place(bench, (ClipResult){.scale = 0.7 * GRADIENT_RESOLUTION, .diverged = bench->config.seed % 7 == 6});
    args.weights = bench_state(bench, 3, columns, -1, 1);
    args.first_moment = bench_state(bench, 3, columns, -0.1, 0.1);
    args.second_moment = bench_state(bench, 3, columns, 0, 0.01);
    args.gradient = bench_gradient(bench, 3, columns, (int)rng_integer(&bench->rng, 1, 64));

    if (bench->config.seed % 4 != 3) {
        args.fingerprint.sum = bench_integers(bench, 1, 1, 64).data;
        for (int i = 0; i < COUNT_OF(args.fingerprint.keys); i++)
            args.fingerprint.keys[i] = random_bits(bench->rng.key, (uint64_t)i);
        args.fingerprint.first_row = bench_size(bench, 100000);
        args.fingerprint.first_column = bench_size(bench, 100000);
    }

    /* The reference narrows nothing, so there a copy stands in for it. Only integers are zeroed. */
    Tensor narrowed = bench_weights(bench, 3, columns, -1, 1);
    kernel_copy(bench->backend, &(CopyArgs){.to = narrowed, .from = args.weights});
    args.weights_bf16 = bench->uses_bf16 ? narrowed : (Tensor){0};
    kernel_adamw(bench->backend, &args);
    if (bench->uses_bf16)
        kernel_clear(bench->backend, &(ClearArgs){args.gradient});
    else
        kernel_copy(bench->backend, &(CopyArgs){.to = narrowed, .from = args.weights});
}
