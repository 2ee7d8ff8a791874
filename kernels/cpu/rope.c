/* Rotary position embeddings (RoPE). */
#include "kernels/cpu/common/vector.h"

void VECTOR_NAME(rope)(Backend *backend, const RopeArgs *args)
{
    int64_t half = args->cos_sin_cache.columns / 2;
    float direction = args->inverse ? -1.0f : 1.0f;
    THREADED_FOR(backend, tensor_numel(args->x))
    for (int64_t i = 0; i < args->x.rows; i++) {
        const float *angles = float_row(args->cos_sin_cache, index_at(args->positions, i));
        float *row = float_row(args->x, i);
        float *end = row + args->x.columns;
        for (float *x = row; x < end; x += args->head_dim) {
            for (int64_t j = 0; j < half; j += LANES) {
                Vector cosine = vector_load_some(angles + j, half - j);
                Vector sine = vector_load_some(angles + half + j, half - j) * direction;
                Vector first = vector_load_some(x + j, half - j);
                Vector second = vector_load_some(x + half + j, half - j);
                vector_store_some(x + j, first * cosine - second * sine, half - j);
                vector_store_some(x + half + j, second * cosine + first * sine, half - j);
            }
        }
    }
}
