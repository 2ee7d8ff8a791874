/* Seeded rows, reflections (Householder) and seeded routing. */
#include "kernels/steering.h"

#include "kernels/reference/reference.h"

void reference_noise(Backend *backend, const NoiseArgs *args)
{
    for (int64_t i = 0; i < args->noises.rows; i++) {
        const Noise *noise = noise_at(args->noises, i);
        for (int64_t j = 0; j < args->out.columns; j++)
            float_row(args->out, noise->place)[j] = noise_value(noise, args->out.columns, j);
    }
}

void reference_reflect(Backend *backend, const ReflectArgs *args)
{
    int64_t width = args->x.columns;
    for (int64_t i = 0; i < args->steers.rows; i++) {
        const Steer *steer = steer_at(args->steers, i);
        float *x = float_row(args->x, steer->input.place);
        const float *mirror = float_row(args->mirrors, steer->mirror);
        float factor = reflection_factor(lane_dot(x, mirror, width), lane_dot(mirror, mirror, width));
        for (int64_t j = 0; j < width; j++)
            x[j] = fmaf(factor, mirror[j], x[j]);
    }
}

void reference_ladder(Backend *backend, const LadderArgs *args)
{
    for (int64_t i = 0; i < args->steers.rows; i++) {
        const Steer *steer = steer_at(args->steers, i);
        for (int64_t e = 0; steer->route != NO_ROUTE && e < args->logits.columns; e++)
            float_row(args->logits, steer->input.place)[e] = ladder_logit(args, steer, e);
    }
}
