/* Cases for noise, Householder reflections and forced routing. */
#include "kernels/check/cases/cases.h"

/* Draws `count` seeded rows, which name every other row of a tensor of 2 * count, from the last. */
static Tensor seeded_rows_draw(KernelFixture *fixture, int64_t count, int64_t choices)
{
    static const DType roundings[] = {DTYPE_F32, DTYPE_BF16, DTYPE_F16};
    Rng *rng = &fixture->rng;
    SeededRow *seeded_rows = POOL_NEW(fixture->pool, SeededRow, count);
    for (int64_t i = 0; i < count; i++) {
        NoiseRow *input = &seeded_rows[i].input;
        input->out_row = (int32_t)(2 * (count - i) - 1);
        input->rows = (int32_t)rng_integer(rng, 1, 3000);
        input->row = (int32_t)rng_integer(rng, 0, input->rows - 1);
        input->parts = one_in(fixture, 2) ? 1 : NOISE_PARTS;
        input->rounding = (int32_t)roundings[rng_integer(rng, 0, COUNT_OF(roundings) - 1)];
        for (int part = 0; part < NOISE_PARTS; part++)
            input->seeds[part] = (uint32_t)rng_integer(rng, 0, UINT32_MAX);
        seeded_rows[i].reflector = (int32_t)rng_integer(rng, 0, choices - 1);
        seeded_rows[i].route = (int32_t)rng_integer(rng, NO_ROUTE, choices - 1);
        seeded_rows[i].step = (int32_t)rng_integer(rng, 0, 300);
    }
    return fixture_upload(fixture, tensor_shape(DTYPE_I32, count, SEEDED_ROW_WORDS), seeded_rows);
}

void noise_case(KernelFixture *fixture)
{
    int64_t count = fixture_size(fixture, 20);
    Tensor out = fixture_activations(fixture, 2 * count, fixture_width(fixture, 300), 1);
    kernel_noise(fixture->backend, &(NoiseArgs){out, seeded_rows_draw(fixture, count, 1)});
}

void reflect_case(KernelFixture *fixture)
{
    int64_t count = fixture_size(fixture, 100);
    ReflectArgs args = {.x = fixture_activations(fixture, 2 * count, fixture_width(fixture, 600), 3)};
    args.reflectors = fixture_fp32_exact(fixture, fixture_size(fixture, 5), args.x.columns, -0.5, 2);
    args.seeded_rows = seeded_rows_draw(fixture, count, args.reflectors.rows);
    kernel_reflect(fixture->backend, &args);
}

void forced_routing_case(KernelFixture *fixture)
{
    int64_t count = fixture_size(fixture, 50);
    int64_t choices = fixture_size(fixture, 5);
    ForcedRoutingArgs args = {.logits = fixture_fp32_exact(fixture, 2 * count, fixture_size(fixture, 300), -3, 3)};
    args.top_k = rng_integer(&fixture->rng, 1, min_i64(8, args.logits.columns));
    args.seeded_rows = seeded_rows_draw(fixture, count, choices);
    args.seeds = fixture_indices(fixture, 3 * choices, 0, INT32_MAX);
    args.seeds.rows = choices;
    args.seeds.stride = 3;
    kernel_forced_routing(fixture->backend, &args);
}
