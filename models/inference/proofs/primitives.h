/* The building blocks of both schemes of Gonka's proof of compute: seeds, seeded picks, reflections and the encoding of
 * vectors. Sums are in doubles and in ascending order, so every machine gives the same bits. */
#pragma once

#include "core/memory/pool.h"
#include "kernels/ops.h"

/* The SHA-256 of a text, as big-endian words. The first is the text's seed. */
typedef struct {
    uint32_t words[NOISE_PARTS];
} Seeds;

PRINTF_LIKE(1) Seeds seeds_of(const char *format, ...);

#define SEED_OF(...) (seeds_of(__VA_ARGS__).words[0])

typedef enum {
    SALT_INPUT = 0x0d,
    SALT_PICK = 0x91,
} StepSalt;

/* Returns the seed of a decode step, for its input noise or for its pick. */
uint32_t step_seed(uint32_t base, int64_t step, int previous_point, StepSalt salt);

/* Returns the `count` indices below `width` with the lowest seeded scores. They ascend, except that the one with the
 * highest of those scores comes last. This is the order in which PyTorch's unsorted top-k gives them on CUDA, which the
 * network has come to depend on. */
int32_t *indices_pick(Pool *pool, uint32_t seed, int64_t width, int64_t count);

double vector_dot(const float *a, const float *b, int64_t count);

/* Divides by the length plus 1e-8. Returns whether all values were finite. */
bool vector_normalize(float *x, int64_t count);

/* Returns `count` entries of the normalised hidden state, by indices_pick; or NULL if the state is not finite. */
float *hidden_state_sample(Pool *pool, const float *state, int64_t width, uint32_t seed, int64_t count);

/* Applies a Householder reflection, whose vector has seeded normal values. */
void vector_reflect(float *x, int64_t count, uint32_t seed);

/* The encoding is little-endian fp16 in padded base64. Decoding fails unless it has exactly `count` finite values. */
char *vector_encode(Pool *pool, const float *x, int64_t count);
bool vector_decode(const char *text, float *x, int64_t count);
