/* Seeds, picks and vector arithmetic for proofs of compute. Their bits are fixed by Gonka's protocol. */
#include "models/inference/proofs/primitives.h"

#include <openssl/evp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/sha256.h"
#include "kernels/common/proof.h"

Seeds seeds_of(const char *format, ...)
{
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int size = vasprintf(&text, format, arguments);
    va_end(arguments);
    ASSERT(size >= 0);
    Digest digest = sha256_of(text, size);
    free(text);
    Seeds seeds;
    /* Each word is 8 hex digits. Going backwards lets each be terminated in place. */
    for (int64_t i = NOISE_PARTS - 1; i >= 0; i--) {
        digest.hex[8 * (i + 1)] = '\0';
        seeds.words[i] = (uint32_t)strtoul(digest.hex + 8 * i, NULL, 16);
    }
    return seeds;
}

uint32_t step_seed(uint32_t base, int64_t step, int previous_point, StepSalt salt)
{
    return noise_mix((uint32_t)previous_point * 0x9e3779b1u + (uint32_t)step * 0x85ebca77u + salt, base);
}

/* Returns the score that has `rank` others below it, by quickselect. Scores are distinct and as good as random, so any
 * will do as the pivot. */
static uint32_t score_select(uint32_t *scores, int64_t count, int64_t rank)
{
    for (;;) {
        count--;
        uint32_t pivot = scores[count];
        int64_t below = 0;
        for (int64_t i = 0; i < count; i++) {
            uint32_t score = scores[i];
            scores[i] = scores[below];
            scores[below] = score;
            below += score < pivot; /* without a branch, which would be mispredicted half the time */
        }
        if (below == rank)
            return pivot;
        if (rank < below) {
            count = below;
        } else {
            scores += below;
            count -= below;
            rank -= below + 1;
        }
    }
}

int32_t *indices_pick(Pool *pool, uint32_t seed, int64_t width, int64_t count)
{
    ASSERT(count >= 1 && count <= width);
    int32_t *picked = POOL_NEW(pool, int32_t, count);
    uint32_t *scores = POOL_NEW(pool, uint32_t, width);
    for (int32_t i = 0; i < width; i++)
        scores[i] = noise_mix((uint32_t)i, seed);
    uint32_t threshold = score_select(scores, width, count - 1);
    int64_t found = 0;
    for (int32_t i = 0; i < width; i++) {
        uint32_t score = noise_mix((uint32_t)i, seed);
        if (score < threshold)
            picked[found++] = i;
        else if (score == threshold)
            picked[count - 1] = i;
    }
    return picked;
}

double vector_dot(const float *a, const float *b, int64_t count)
{
    double sum = 0.0;
    for (int64_t i = 0; i < count; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

static double norm_plus_epsilon(const float *x, int64_t count)
{
    return sqrt(vector_dot(x, x, count)) + 1e-8;
}

bool vector_normalize(float *x, int64_t count)
{
    double divisor = norm_plus_epsilon(x, count);
    for (int64_t i = 0; i < count; i++)
        x[i] = (float)(x[i] / divisor);
    return isfinite(divisor);
}

float *hidden_state_sample(Pool *pool, const float *state, int64_t width, uint32_t seed, int64_t count)
{
    double divisor = norm_plus_epsilon(state, width);
    const int32_t *picked = indices_pick(pool, seed, width, count);
    float *sample = POOL_NEW(pool, float, count);
    for (int64_t i = 0; i < count; i++)
        sample[i] = (float)(state[picked[i]] / divisor);
    return isfinite(divisor) ? sample : NULL;
}

void vector_reflect(float *x, int64_t count, uint32_t seed)
{
    Pool pool = {0};
    float *reflector = POOL_NEW(&pool, float, count);
    for (int64_t i = 0; i < count; i++)
        reflector[i] = noise_normal(seed, count, i);
    double factor = 2.0 * vector_dot(x, reflector, count) / vector_dot(reflector, reflector, count);
    for (int64_t i = 0; i < count; i++)
        x[i] = (float)(x[i] - factor * reflector[i]);
    pool_free(&pool);
}

static int64_t encoded_size(int64_t count)
{
    return 4 * ceil_div(2 * count, 3);
}

char *vector_encode(Pool *pool, const float *x, int64_t count)
{
    uint16_t *halves = POOL_NEW(pool, uint16_t, count);
    unsigned char *text = POOL_NEW(pool, unsigned char, encoded_size(count) + 1);
    for (int64_t i = 0; i < count; i++)
        halves[i] = f16_from_float(x[i]);
    EVP_EncodeBlock(text, (const unsigned char *)halves, (int)(2 * count));
    return (char *)text;
}

/* OpenSSL forgives misplaced padding, so the values must also encode to the same text. */
bool vector_decode(const char *text, float *x, int64_t count)
{
    Pool pool = {0};
    int64_t size = encoded_size(count);
    uint16_t *halves = POOL_NEW(&pool, uint16_t, count + 1);
    bool ok = (int64_t)strlen(text) == size &&
              EVP_DecodeBlock((unsigned char *)halves, (const unsigned char *)text, (int)size) >= 0;
    for (int64_t i = 0; i < count; i++) {
        x[i] = f16_to_float(halves[i]);
        ok = ok && isfinite(x[i]);
    }
    ok = ok && strcmp(vector_encode(&pool, x, count), text) == 0;
    pool_free(&pool);
    return ok;
}
