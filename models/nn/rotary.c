#include "models/nn/rotary.h"

#include "core/fields.h"
#include "core/portable_math.h"

bool rotary_read(const Node *node, double *theta, Error *error)
{
    typedef struct {
        int kind;
        double theta;
    } Settings;
    static const char *const kinds[] = {"default", NULL};
    static const Field fields[] = {
        {"rope_type", FIELD_CHOICE, offsetof(Settings, kind), .choices = kinds},
        {"type", FIELD_CHOICE, offsetof(Settings, kind), .choices = kinds},
        {"rope_theta", FIELD_REAL, offsetof(Settings, theta), .least = 1, .most = 1e30},
        {0},
    };
    Settings settings = {.theta = *theta};
    /* An unsupported kind is reported before the keys that come with it. */
    bool ok = fields_read_known(node, fields, &settings, error) && fields_read(node, fields, &settings, error);
    *theta = settings.theta;
    return ok;
}

Tensor rotary_table(Backend *backend, Arena *arena, Rotary rotary, int64_t positions)
{
    Tensor table = arena_tensor(arena, tensor_shape(DTYPE_F32, positions, rotary.width));
    if (backend->tracing)
        return table;

    Pool pool = {0};
    float *host = POOL_NEW(&pool, float, tensor_count(table));
    int64_t half = rotary.width / 2;
    for (int64_t i = 0; i < half; i++) {
        /* Frequencies and angles are rounded to floats where transformers rounds them; at long positions it shows. */
        float frequency = 1.0f / (float)portable_pow(rotary.theta, (float)i / (float)half);
        for (int64_t position = 0; position < positions; position++) {
            float angle = (float)position * frequency;
            host[position * rotary.width + i] = (float)portable_cos(angle);
            host[position * rotary.width + half + i] = (float)portable_sin(angle);
        }
    }
    backend_upload(backend, table, host);
    backend_finish(backend, STREAM_COMPUTE);
    pool_free(&pool);
    return table;
}
