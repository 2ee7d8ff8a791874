/* Gaussian noise, Householder reflections and forced MoE routing, which proofs of compute use. */
#include "kernels/common/proof.h"

#include "kernels/reference/reference.h"

void reference_noise(Backend *backend, const NoiseArgs *args)
{
    for (int64_t i = 0; i < args->noise_rows.rows; i++) {
        const NoiseRow *noise = noise_row_at(args->noise_rows, i);
        for (int64_t j = 0; j < args->out.columns; j++)
            float_row(args->out, noise->out_row)[j] = noise_value(noise, args->out.columns, j);
    }
}

void reference_reflect(Backend *backend, const ReflectArgs *args)
{
    int64_t width = args->x.columns;
    for (int64_t i = 0; i < args->seeded_rows.rows; i++) {
        const SeededRow *seeded = seeded_row_at(args->seeded_rows, i);
        float *x = float_row(args->x, seeded->input.out_row);
        const float *reflector = float_row(args->reflectors, seeded->reflector);
        float factor = reflection_factor(lane_dot(x, reflector, width), lane_dot(reflector, reflector, width));
        for (int64_t j = 0; j < width; j++)
            x[j] = fmaf(factor, reflector[j], x[j]);
    }
}

void reference_forced_routing(Backend *backend, const ForcedRoutingArgs *args)
{
    for (int64_t i = 0; i < args->seeded_rows.rows; i++) {
        const SeededRow *seeded = seeded_row_at(args->seeded_rows, i);
        for (int64_t e = 0; seeded->route != NO_ROUTE && e < args->logits.columns; e++)
            float_row(args->logits, seeded->input.out_row)[e] = forced_routing_logit(args, seeded, e);
    }
}
