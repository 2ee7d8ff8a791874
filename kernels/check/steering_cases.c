#include "kernels/check/cases.h"

/* For every other row of `2 * count`, from the last. */
static Tensor steers_draw(Bench *bench, int64_t count, int64_t sets)
{
    static const DType roundings[] = {DTYPE_F32, DTYPE_BF16, DTYPE_F16};
    Rng *rng = &bench->rng;
    SeededRow *steers = POOL_NEW(bench->pool, SeededRow, count);
    for (int64_t i = 0; i < count; i++) {
        NoiseRow *input = &steers[i].input;
        input->out_row = (int32_t)(2 * (count - i) - 1);
        input->rows = (int32_t)rng_integer(rng, 1, 3000);
        input->row = (int32_t)rng_integer(rng, 0, input->rows - 1);
        input->parts = chance(bench, 2) ? 1 : NOISE_PARTS;
        input->rounding = (int32_t)roundings[rng_integer(rng, 0, COUNT_OF(roundings) - 1)];
        for (int part = 0; part < NOISE_PARTS; part++)
            input->seeds[part] = (uint32_t)rng_integer(rng, 0, UINT32_MAX);
        steers[i].reflector = (int32_t)rng_integer(rng, 0, sets - 1);
        steers[i].route = (int32_t)rng_integer(rng, NO_ROUTE, sets - 1);
        steers[i].step = (int32_t)rng_integer(rng, 0, 300);
    }
    return bench_given(bench, tensor_shape(DTYPE_I32, count, SEEDED_ROW_WORDS), steers);
}

void noise_case(Bench *bench)
{
    int64_t count = bench_size(bench, 20);
    Tensor out = bench_floats(bench, 2 * count, bench_width(bench, 300), 1);
    kernel_noise(bench->backend, &(NoiseArgs){out, steers_draw(bench, count, 1)});
}

void reflect_case(Bench *bench)
{
    int64_t count = bench_size(bench, 100);
    ReflectArgs args = {.x = bench_floats(bench, 2 * count, bench_width(bench, 600), 3)};
    args.reflectors = bench_state(bench, bench_size(bench, 5), args.x.columns, -0.5, 2);
    args.seeded_rows = steers_draw(bench, count, args.reflectors.rows);
    kernel_reflect(bench->backend, &args);
}

void ladder_case(Bench *bench)
{
    int64_t count = bench_size(bench, 50);
    int64_t sets = bench_size(bench, 5);
    ForcedRoutingArgs args = {.logits = bench_state(bench, 2 * count, bench_size(bench, 300), -3, 3)};
    args.top_k = rng_integer(&bench->rng, 1, min_i64(8, args.logits.columns));
    args.seeded_rows = steers_draw(bench, count, sets);
    args.seeds = bench_indices(bench, 3 * sets, 0, INT32_MAX);
    args.seeds.rows = sets;
    args.seeds.stride = 3;
    kernel_ladder(bench->backend, &args);
}
