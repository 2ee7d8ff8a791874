/* Rotary position embeddings (RoPE; Su and others). */
#include "kernels/common/elements.h"
#include "kernels/reference/reference.h"

void reference_rope(Backend *backend, const RopeArgs *args)
{
    int64_t half = args->cos_sin_cache.columns / 2;
    for (int64_t i = 0; i < args->x.rows; i++) {
        const float *angles = float_row(args->cos_sin_cache, index_at(args->positions, i));
        for (int64_t head = 0; head < args->x.columns; head += args->head_dim) {
            float *x = float_row(args->x, i) + head;
            for (int64_t j = 0; j < half; j++) {
                float cosine = angles[j];
                float sine = args->inverse ? -angles[half + j] : angles[half + j];
                float first = x[j];
                x[j] = first * cosine - x[half + j] * sine;
                x[half + j] = x[half + j] * cosine + first * sine;
            }
        }
    }
}
