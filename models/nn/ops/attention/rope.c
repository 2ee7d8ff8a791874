#include "models/nn/ops/attention/rope.h"

#include "core/config/fields.h"
#include "core/math/portable_math.h"

/* The config, and YaRN's keys that it does not keep: the first two only give `attention_factor`. */
typedef struct {
    RopeConfig rope;
    double mscale, mscale_all_dim;
    bool finetuned;
} RopeKeys;

#define AT(member) offsetof(RopeKeys, member)
#define FACTOR                                                                               \
    {                                                                                        \
        FIELD("factor", FIELD_REAL, AT(rope.factor)), .required = true, .min = 1, .max = 1e9 \
    }
#define ORIGINAL                                                                                                    \
    {                                                                                                               \
        FIELD("original_max_position_embeddings", FIELD_INTEGER, AT(rope.original_length)), .min = 1, .max = 0x1p30 \
    }
#define POSITIVE .min = 1e-9, .max = 1e9

static const char *const rope_type_names[] = {"default", "linear", "llama3", "yarn", NULL};

static const Field common_fields[] = {
    {FIELD("type", FIELD_CHOICE, AT(rope.type)), .choices = rope_type_names},
    {FIELD("rope_type", FIELD_CHOICE, AT(rope.type)), .choices = rope_type_names}, /* it wins, as in transformers */
    {FIELD("rope_theta", FIELD_REAL, AT(rope.theta)), .min = 1, .max = 1e30},
    {FIELD("partial_rotary_factor", FIELD_REAL, AT(rope.partial_factor)), .min = 1e-9, .max = 1},
    {0},
};

static const Field rope_type_fields[][10] = {
    [ROPE_LINEAR] = {FACTOR},
    [ROPE_LLAMA3] = {FACTOR,
                     ORIGINAL,
                     {FIELD("low_freq_factor", FIELD_REAL, AT(rope.low_freq_factor)), .required = true, POSITIVE},
                     {FIELD("high_freq_factor", FIELD_REAL, AT(rope.high_freq_factor)), .required = true, POSITIVE}},
    [ROPE_YARN] = {FACTOR,
                   ORIGINAL,
                   {FIELD("attention_factor", FIELD_REAL, AT(rope.attention_factor)), POSITIVE},
                   {FIELD("beta_fast", FIELD_REAL, AT(rope.beta_fast)), .default_value = "32", POSITIVE},
                   {FIELD("beta_slow", FIELD_REAL, AT(rope.beta_slow)), .default_value = "1", POSITIVE},
                   {FIELD("truncate", FIELD_BOOLEAN, AT(rope.truncate)), .default_value = "true"},
                   {FIELD("mscale", FIELD_REAL, AT(mscale)), POSITIVE},
                   {FIELD("mscale_all_dim", FIELD_REAL, AT(mscale_all_dim)), POSITIVE},
                   {FIELD("finetuned", FIELD_BOOLEAN, AT(finetuned))}},
};

static double yarn_mscale(double factor, double weight)
{
    return 0.1 * weight * portable_log(factor) + 1.0;
}

static double yarn_attention_factor(const RopeKeys *keys)
{
    double factor = keys->rope.factor;
    if (keys->mscale > 0.0 && keys->mscale_all_dim > 0.0)
        return yarn_mscale(factor, keys->mscale) / yarn_mscale(factor, keys->mscale_all_dim);
    return yarn_mscale(factor, 1.0);
}

bool rope_config_read(const Node *node, int64_t context_length, RopeConfig *rope, Error *error)
{
    RopeKeys keys = {{.dim = rope->dim, .theta = rope->theta, .may_be_partial = rope->may_be_partial}};
    if (!node)
        return true;
    /* An unsupported type is reported before the keys that come with it. */
    if (!fields_read_lenient(node, common_fields, &keys, error))
        return false;
    Field fields[COUNT_OF(common_fields) + COUNT_OF(rope_type_fields[0])];
    memcpy(fields, common_fields, sizeof common_fields);
    memcpy(fields + COUNT_OF(common_fields) - 1, rope_type_fields[keys.rope.type], sizeof rope_type_fields[0]);
    if (keys.rope.type == ROPE_LLAMA3 || keys.rope.type == ROPE_YARN)
        keys.rope.original_length = context_length;
    if (!fields_read(node, fields, &keys, error))
        return false;

    *rope = keys.rope;
    if (!rope->may_be_partial && rope->partial_factor > 0.0 && rope->partial_factor < 1.0)
        return FAIL_NODE(node_get(node, "partial_rotary_factor"), error, "must be 1 for this family");
    if (rope->type == ROPE_YARN && rope->attention_factor == 0.0)
        rope->attention_factor = yarn_attention_factor(&keys);
    if (rope->type == ROPE_LLAMA3 && rope->high_freq_factor <= rope->low_freq_factor)
        return FAIL_NODE(node_get(node, "high_freq_factor"), error, "must exceed low_freq_factor");
    return true;
}

json_t *rope_config_write(const RopeConfig *rope)
{
    if (rope->type == ROPE_DEFAULT)
        return json_null();
    json_t *object = json_pack("{s:s}", "rope_type", rope_type_names[rope->type]);
    json_object_update_new(object, fields_to_json(rope_type_fields[rope->type], &(RopeKeys){*rope}));
    json_object_del(object, "finetuned");
    return object;
}

/* The index of the pair of columns that makes so many rotations within the original length. */
static double yarn_correction_pair(const RopeConfig *rope, double rotations)
{
    return (double)rope->dim * portable_log((double)rope->original_length / (rotations * 2.0 * PORTABLE_PI)) /
           (2.0 * portable_log(rope->theta));
}

/* How far a pair is interpolated: at 0 or below it keeps its frequency, and from 1 it is slowed by the whole factor. */
static double interpolation_weight(const RopeConfig *rope, int64_t pair, double frequency)
{
    if (rope->type == ROPE_LLAMA3) {
        double rotations = (double)rope->original_length * frequency / (2.0 * PORTABLE_PI);
        return (rope->high_freq_factor - rotations) / (rope->high_freq_factor - rope->low_freq_factor);
    }
    if (rope->type != ROPE_YARN)
        return rope->type == ROPE_LINEAR ? 1.0 : 0.0;
    double first = yarn_correction_pair(rope, rope->beta_fast);
    double last = yarn_correction_pair(rope, rope->beta_slow);
    first = fmax(rope->truncate ? floor(first) : first, 0.0);
    last = fmin(rope->truncate ? ceil(last) : last, (double)rope->dim - 1.0);
    return ((double)pair - first) / (last == first ? 0.001 : last - first);
}

/* Frequencies and angles are rounded to floats where transformers rounds them; at long positions it shows. */
static float pair_frequency(const RopeConfig *rope, int64_t pair)
{
    float frequency = 1.0f / (float)portable_pow(rope->theta, 2.0f * (float)pair / (float)rope->dim);
    float interpolated = (float)fmin(1.0, fmax(0.0, interpolation_weight(rope, pair, frequency)));
    if (interpolated == 0.0f)
        return frequency;
    return frequency / (float)rope->factor * interpolated + frequency * (1.0f - interpolated);
}

Tensor rope_table_create(Backend *backend, Arena *arena, RopeConfig rope, int64_t positions)
{
    Tensor table = arena_alloc_tensor(arena, tensor_shape(DTYPE_F32, positions, rope.dim));
    if (backend->tracing)
        return table;

    Pool pool = {0};
    float *host = POOL_NEW(&pool, float, tensor_numel(table));
    int64_t half = rope.dim / 2;
    float mscale = rope.type == ROPE_YARN ? (float)rope.attention_factor : 1.0f;
    for (int64_t i = 0; i < half; i++) {
        float frequency = pair_frequency(&rope, i);
        for (int64_t position = 0; position < positions; position++) {
            float angle = (float)position * frequency;
            host[position * rope.dim + i] = (float)portable_cos(angle) * mscale;
            host[position * rope.dim + half + i] = (float)portable_sin(angle) * mscale;
        }
    }
    backend_upload(backend, table, host);
    backend_synchronize(backend, STREAM_COMPUTE);
    pool_free(&pool);
    return table;
}
