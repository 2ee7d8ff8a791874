/* What both schemes of Gonka's proof of compute are made of (docs/proofs.md). Sums are in doubles and in ascending
 * order, so every machine gives the same bits. */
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

uint32_t step_seed(uint32_t base, int64_t step, int previous_point, StepSalt salt);

/* The `count` indices below `width` that score lowest: all but the last of them ascending, and then that one. This is
 * the order in which PyTorch's unsorted top-k gives them on CUDA, which the network has come to depend on. */
int32_t *indices_pick(Pool *pool, uint32_t seed, int64_t width, int64_t count);

double vector_dot(const float *a, const float *b, int64_t count);

/* Divides by the length plus 1e-8. Gives whether all was finite. */
bool vector_normalize(float *x, int64_t count);

/* The normalised state's picked entries. NULL if the state is not finite. */
float *hidden_state_sample(Pool *pool, const float *state, int64_t width, uint32_t seed, int64_t count);

/* In a mirror of seeded normal values. */
void vector_reflect(float *x, int64_t count, uint32_t seed);

/* As little-endian binary16 in padded base64. Decoding fails unless the text is just so many finite values. */
char *vector_encode(Pool *pool, const float *x, int64_t count);
bool vector_decode(const char *text, float *x, int64_t count);
