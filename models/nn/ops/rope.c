#include "models/nn/ops/rope.h"

#include "core/config/fields.h"
#include "core/math/portable_math.h"

/* With the keys that only go into other members. */
typedef struct {
    RopeConfig rotary;
    double magnitude, magnitude_of_all;
    bool finetuned;
} Settings;

#define AT(member) offsetof(Settings, member)
#define FACTOR                                                                                 \
    {                                                                                          \
        FIELD("factor", FIELD_REAL, AT(rotary.factor)), .required = true, .min = 1, .max = 1e9 \
    }
#define ORIGINAL                                                                                                      \
    {                                                                                                                 \
        FIELD("original_max_position_embeddings", FIELD_INTEGER, AT(rotary.original_length)), .min = 1, .max = 0x1p30 \
    }
#define POSITIVE .min = 1e-9, .max = 1e9

static const char *const kind_names[] = {"default", "linear", "llama3", "yarn", NULL};

static const Field common_fields[] = {
    {FIELD("type", FIELD_CHOICE, AT(rotary.type)), .choices = kind_names},
    {FIELD("rope_type", FIELD_CHOICE, AT(rotary.type)), .choices = kind_names}, /* it wins, as in transformers */
    {FIELD("rope_theta", FIELD_REAL, AT(rotary.theta)), .min = 1, .max = 1e30},
    {FIELD("partial_rotary_factor", FIELD_REAL, AT(rotary.partial_factor)), .min = 1e-9, .max = 1},
    {0},
};

static const Field kind_fields[][10] = {
    [ROPE_LINEAR] = {FACTOR},
    [ROPE_LLAMA3] = {FACTOR,
                     ORIGINAL,
                     {FIELD("low_freq_factor", FIELD_REAL, AT(rotary.low_freq_factor)), .required = true, POSITIVE},
                     {FIELD("high_freq_factor", FIELD_REAL, AT(rotary.high_freq_factor)), .required = true, POSITIVE}},
    [ROPE_YARN] = {FACTOR,
                   ORIGINAL,
                   {FIELD("attention_factor", FIELD_REAL, AT(rotary.attention_factor)), POSITIVE},
                   {FIELD("beta_fast", FIELD_REAL, AT(rotary.beta_fast)), .default_value = "32", POSITIVE},
                   {FIELD("beta_slow", FIELD_REAL, AT(rotary.beta_slow)), .default_value = "1", POSITIVE},
                   {FIELD("truncate", FIELD_BOOLEAN, AT(rotary.truncate)), .default_value = "true"},
                   {FIELD("mscale", FIELD_REAL, AT(magnitude)), POSITIVE},
                   {FIELD("mscale_all_dim", FIELD_REAL, AT(magnitude_of_all)), POSITIVE},
                   {FIELD("finetuned", FIELD_BOOLEAN, AT(finetuned))}},
};

static double yarn_magnitude(double factor, double weight)
{
    return 0.1 * weight * portable_log(factor) + 1.0;
}

bool rope_config_read(const Node *node, int64_t context_length, RopeConfig *rotary, Error *error)
{
    Settings settings = {{.dim = rotary->dim, .theta = rotary->theta, .may_be_partial = rotary->may_be_partial}};
    if (!node)
        return true;
    /* An unsupported kind is reported before the keys that come with it. */
    if (!fields_read_lenient(node, common_fields, &settings, error))
        return false;
    Field fields[COUNT_OF(common_fields) + COUNT_OF(kind_fields[0])];
    memcpy(fields, common_fields, sizeof common_fields);
    memcpy(fields + COUNT_OF(common_fields) - 1, kind_fields[settings.rotary.type], sizeof kind_fields[0]);
    settings.rotary.original_length = settings.rotary.type >= ROPE_LLAMA3 ? context_length : 0;
    if (!fields_read(node, fields, &settings, error))
        return false;

    *rotary = settings.rotary;
    if (!rotary->may_be_partial && rotary->partial_factor > 0.0 && rotary->partial_factor < 1.0)
        return FAIL_NODE(node_get(node, "partial_rotary_factor"), error, "must be 1 for this family");
    if (rotary->type == ROPE_YARN && rotary->attention_factor == 0.0)
        rotary->attention_factor = settings.magnitude > 0.0 && settings.magnitude_of_all > 0.0
                                       ? yarn_magnitude(rotary->factor, settings.magnitude) /
                                             yarn_magnitude(rotary->factor, settings.magnitude_of_all)
                                       : yarn_magnitude(rotary->factor, 1.0);
    return rotary->type != ROPE_LLAMA3 || rotary->high_freq_factor > rotary->low_freq_factor ||
           FAIL_NODE(node_get(node, "high_freq_factor"), error, "must exceed low_freq_factor");
}

json_t *rope_config_write(const RopeConfig *rotary)
{
    if (rotary->type == ROPE_DEFAULT)
        return json_null();
    json_t *object = json_pack("{s:s}", "rope_type", kind_names[rotary->type]);
    json_object_update_new(object, fields_to_json(kind_fields[rotary->type], &(Settings){*rotary}));
    json_object_del(object, "finetuned");
    return object;
}

/* The pair that turns so many times within the original length. */
static double pair_that_turns(const RopeConfig *rotary, double turns)
{
    return (double)rotary->dim * portable_log((double)rotary->original_length / (turns * 2.0 * PORTABLE_PI)) /
           (2.0 * portable_log(rotary->theta));
}

/* From 0, for a pair that keeps its frequency, to 1 for one that is slowed by the whole factor. */
static double slowing_share(const RopeConfig *rotary, int64_t pair, double frequency)
{
    if (rotary->type == ROPE_LLAMA3) {
        double turns = (double)rotary->original_length * frequency / (2.0 * PORTABLE_PI);
        return (rotary->high_freq_factor - turns) / (rotary->high_freq_factor - rotary->low_freq_factor);
    }
    if (rotary->type != ROPE_YARN)
        return rotary->type == ROPE_LINEAR;
    double first = pair_that_turns(rotary, rotary->beta_fast);
    double last = pair_that_turns(rotary, rotary->beta_slow);
    first = fmax(rotary->truncate ? floor(first) : first, 0.0);
    last = fmin(rotary->truncate ? ceil(last) : last, (double)rotary->dim - 1.0);
    return ((double)pair - first) / (last == first ? 0.001 : last - first);
}

/* Frequencies and angles are rounded to floats where transformers rounds them; at long positions it shows. */
static float pair_frequency(const RopeConfig *rotary, int64_t pair)
{
    float frequency = 1.0f / (float)portable_pow(rotary->theta, 2.0f * (float)pair / (float)rotary->dim);
    float share = (float)fmin(1.0, fmax(0.0, slowing_share(rotary, pair, frequency)));
    return share == 0.0f ? frequency : frequency / (float)rotary->factor * share + frequency * (1.0f - share);
}

Tensor rope_table_create(Backend *backend, Arena *arena, RopeConfig rotary, int64_t positions)
{
    Tensor table = arena_alloc_tensor(arena, tensor_shape(DTYPE_F32, positions, rotary.dim));
    if (backend->tracing)
        return table;

    Pool pool = {0};
    float *host = POOL_NEW(&pool, float, tensor_numel(table));
    int64_t half = rotary.dim / 2;
    float magnitude = rotary.type == ROPE_YARN ? (float)rotary.attention_factor : 1.0f;
    for (int64_t i = 0; i < half; i++) {
        float frequency = pair_frequency(&rotary, i);
        for (int64_t position = 0; position < positions; position++) {
            float angle = (float)position * frequency;
            host[position * rotary.dim + i] = (float)portable_cos(angle) * magnitude;
            host[position * rotary.dim + half + i] = (float)portable_sin(angle) * magnitude;
        }
    }
    backend_upload(backend, table, host);
    backend_synchronize(backend, STREAM_COMPUTE);
    pool_free(&pool);
    return table;
}
