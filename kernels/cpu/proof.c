/* Gaussian noise, Householder reflections and forced MoE routing, which proofs of compute use. */
#include "kernels/common/proof.h"

#include "kernels/cpu/common/reductions.h"
#include "kernels/reference/reference.h"

/* A normal value costs about as much as this many elements of an elementwise kernel. */
enum { NORMAL_COST = 32 };

void VECTOR_NAME(noise)(Backend *backend, const NoiseArgs *args)
{
    int64_t width = args->out.columns;
    THREADED_FOR(backend, args->noise_rows.rows * width * NORMAL_COST)
    for (int64_t i = 0; i < args->noise_rows.rows * width; i++) {
        const NoiseRow *noise = noise_row_at(args->noise_rows, i / width);
        float_row(args->out, noise->out_row)[i % width] = noise_value(noise, width, i % width);
    }
}

void VECTOR_NAME(reflect)(Backend *backend, const ReflectArgs *args)
{
    int64_t width = args->x.columns;
    THREADED_FOR(backend, args->seeded_rows.rows * width)
    for (int64_t i = 0; i < args->seeded_rows.rows; i++) {
        const SeededRow *seeded = seeded_row_at(args->seeded_rows, i);
        float *x = float_row(args->x, seeded->input.out_row);
        const float *reflector = float_row(args->reflectors, seeded->reflector);
        Vector factor =
            vector_broadcast(reflection_factor(row_dot(x, reflector, width), row_dot(reflector, reflector, width)));
        for (int64_t j = 0; j < width; j += LANES)
            vector_store_some(
                x + j,
                vector_fma(factor, vector_load_some(reflector + j, width - j), vector_load_some(x + j, width - j)),
                width - j);
    }
}

void VECTOR_NAME(forced_routing)(Backend *backend, const ForcedRoutingArgs *args)
{
    reference_forced_routing(backend, args);
}
