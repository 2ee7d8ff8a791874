/* The SIMD vector type that the CPU kernels are written over. The build sets VECTOR_LANES, and VECTOR_SET to keep
 * the names of each compilation apart. Apart from a few instructions, everything is the compiler's generic vectors,
 * so a width that the host lacks still compiles and can be tested. */
#pragma once

#include <omp.h>
#if defined(__AVX2__) || defined(__FMA__) || defined(__F16C__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "kernels/common/dropout.h"

/* VECTOR_NAME(matmul) is avx2_matmul, neon_matmul and so on. */
#define NAME_JOIN(set, name) set##_##name
#define NAME_IN_SET(set, name) NAME_JOIN(set, name)
#define VECTOR_NAME(name) NAME_IN_SET(VECTOR_SET, name)

#define KERNEL_DECLARATION(name, Args, subject, ...) void VECTOR_NAME(name)(Backend * backend, const Args *args);
KERNEL_LIST(KERNEL_DECLARATION)
#undef KERNEL_DECLARATION
int64_t VECTOR_NAME(attention_workspace)(const Backend *backend, const AttentionArgs *shapes, bool backward);

#define ALWAYS_INLINE inline __attribute__((always_inline))
#define PRAGMA(text) _Pragma(#text)
#define UNROLLED PRAGMA(GCC unroll 16)

/* Shares the next loop among the threads, if it covers enough elements to repay waking them. */
#define THREADED_FOR(backend, elements) \
    PRAGMA(omp parallel for schedule(static) num_threads((backend)->threads) if ((elements) >= 16384))

enum {
    LANES = VECTOR_LANES,
    SUM_VECTORS = SUM_LANES / LANES,
    SCRATCH_BYTES = 2 * MIB,
    CACHE_LINE_FLOATS = 16,
    CHUNK_ELEMENTS = 4096, /* of a flat tensor, for each iteration of a threaded loop */
};

typedef float Vector __attribute__((vector_size(4 * LANES)));
typedef int32_t Mask __attribute__((vector_size(4 * LANES))); /* a comparison gives all ones where it holds */
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));

/* These have half as many lanes as a Vector. */
typedef float HalfVector __attribute__((vector_size(2 * LANES)));
typedef double Doubles __attribute__((vector_size(4 * LANES)));
typedef uint64_t Longs __attribute__((vector_size(4 * LANES)));

typedef union {
    Vector whole;
    HalfVector halves[2];
} Halves;

typedef Vector UnalignedVector __attribute__((aligned(4), may_alias));
typedef Words UnalignedWords __attribute__((aligned(2), may_alias));
typedef Longs UnalignedLongs __attribute__((aligned(8), may_alias));

static inline float *thread_scratch(const Backend *backend)
{
    return (float *)(backend->scratch + (int64_t)omp_get_thread_num() * SCRATCH_BYTES);
}

static ALWAYS_INLINE Vector vector_broadcast(float value)
{
    return value - (Vector){0};
}

static ALWAYS_INLINE Vector vector_load(const float *from)
{
    return *(const UnalignedVector *)from;
}

static ALWAYS_INLINE void vector_store(float *to, Vector value)
{
    *(UnalignedVector *)to = value;
}

/* At the end of a row only `count` elements remain; the other lanes read as zero and are not written. */
static ALWAYS_INLINE Vector vector_load_some(const float *from, int64_t count)
{
    if (__builtin_expect(count >= LANES, 1))
        return vector_load(from);
    float padded[LANES] = {0};
    for (int i = 0; i < LANES; i++)
        if (i < count)
            padded[i] = from[i];
    return vector_load(padded);
}

static ALWAYS_INLINE void vector_store_some(float *to, Vector value, int64_t count)
{
    if (__builtin_expect(count >= LANES, 1)) {
        vector_store(to, value);
        return;
    }
    float padded[LANES];
    vector_store(padded, value);
    for (int i = 0; i < LANES; i++)
        if (i < count)
            to[i] = padded[i];
}

static ALWAYS_INLINE Vector vector_fma(Vector a, Vector b, Vector c)
{
#if VECTOR_LANES == 16 && defined(__AVX512F__)
    return _mm512_fmadd_ps(a, b, c);
#elif VECTOR_LANES == 8 && defined(__FMA__)
    return _mm256_fmadd_ps(a, b, c);
#elif VECTOR_LANES == 4 && defined(__aarch64__)
    return vfmaq_f32(c, a, b);
#else
    for (int i = 0; i < LANES; i++)
        c[i] = fmaf(a[i], b[i], c[i]);
    return c;
#endif
}

/* Loads half a vector of floats as doubles. GCC 12 converts generic vectors in quarters, through memory. */
static ALWAYS_INLINE Doubles doubles_load(const float *from)
{
#if VECTOR_LANES == 16 && defined(__AVX512F__)
    return _mm512_cvtps_pd(_mm256_loadu_ps(from));
#elif VECTOR_LANES == 8 && defined(__FMA__)
    return _mm256_cvtps_pd(_mm_loadu_ps(from));
#elif VECTOR_LANES == 4 && defined(__aarch64__)
    return vcvt_f64_f32(vld1_f32(from));
#else
    Doubles wide = {0};
    for (int i = 0; i < LANES / 2; i++)
        wide[i] = from[i];
    return wide;
#endif
}

static ALWAYS_INLINE Vector vector_load_f16(const uint16_t *from)
{
#if VECTOR_LANES == 16 && defined(__AVX512F__)
    return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)from));
#elif VECTOR_LANES == 8 && defined(__F16C__)
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)from));
#elif VECTOR_LANES == 4 && defined(__aarch64__)
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
#else
    Vector wide = {0};
    for (int i = 0; i < LANES; i++)
        wide[i] = f16_to_float(from[i]);
    return wide;
#endif
}

static ALWAYS_INLINE Vector vector_load_i8(const int8_t *from)
{
#if VECTOR_LANES == 16 && defined(__AVX512F__)
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)from)));
#elif VECTOR_LANES == 8 && defined(__AVX2__)
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)from)));
#else
    typedef int8_t Bytes __attribute__((vector_size(LANES), aligned(1), may_alias));
    return __builtin_convertvector(__builtin_convertvector(*(const Bytes *)from, Mask), Vector);
#endif
}

/* Computes fp8_to_float in every lane. */
static ALWAYS_INLINE Vector vector_load_fp8(const int8_t *from)
{
    typedef uint16_t Shorts __attribute__((vector_size(2 * LANES)));
#if VECTOR_LANES == 16 && defined(__AVX512F__)
    Shorts extended = (Shorts)_mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)from));
#elif VECTOR_LANES == 8 && defined(__AVX2__)
    Shorts extended = (Shorts)_mm_cvtepi8_epi16(_mm_loadl_epi64((const __m128i *)from));
#else
    typedef int8_t Bytes __attribute__((vector_size(LANES), aligned(1), may_alias));
    Shorts extended = __builtin_convertvector(*(const Bytes *)from, Shorts);
#endif
    union {
        Shorts all;
        uint16_t each[LANES];
    } halves = {extended << FP8_SHIFT & (F16_SIGN | FP8_NAN << FP8_SHIFT)};
    return vector_load_f16(halves.each) * (float)FP8_GAIN;
}

static ALWAYS_INLINE Vector vector_load_bf16(const uint16_t *from)
{
#if VECTOR_LANES == 16 && defined(__AVX512F__)
    Words extended = (Words)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)from));
#elif VECTOR_LANES == 8 && defined(__AVX2__)
    Words extended = (Words)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)from));
#else
    typedef uint16_t Shorts __attribute__((vector_size(2 * LANES), aligned(2), may_alias));
    Words extended = __builtin_convertvector(*(const Shorts *)from, Words);
#endif
    return (Vector)(extended << 16);
}

/* Upcasts weights of any type, from the element at `index` on, without their scales. */
static ALWAYS_INLINE Vector vector_load_stored(DType dtype, const void *weights, int64_t index)
{
    if (dtype == DTYPE_FP8)
        return vector_load_fp8((const int8_t *)weights + index);
    if (dtype == DTYPE_I8)
        return vector_load_i8((const int8_t *)weights + index);
    if (dtype == DTYPE_BF16)
        return vector_load_bf16((const uint16_t *)weights + index);
    if (dtype == DTYPE_F16)
        return vector_load_f16((const uint16_t *)weights + index);
    return vector_load((const float *)weights + index);
}

static ALWAYS_INLINE Vector vector_sqrt(Vector value)
{
    for (int i = 0; i < LANES; i++)
        value[i] = sqrtf(value[i]);
    return value;
}

static ALWAYS_INLINE Vector vector_select(Mask mask, Vector chosen, Vector otherwise)
{
    return (Vector)((mask & (Mask)chosen) | (~mask & (Mask)otherwise));
}

/* Computes larger_of in every lane. NEON's own maxima would differ from it on NaN and on zeros of both signs. */
static ALWAYS_INLINE Vector vector_max(Vector best, Vector candidate)
{
#if VECTOR_LANES == 16 && defined(__AVX512F__)
    return _mm512_max_ps(candidate, best);
#else
    return vector_select(candidate > best, candidate, best);
#endif
}

static ALWAYS_INLINE Mask lane_indices(void)
{
    Mask indices = {0};
    UNROLLED
    for (int i = 0; i < LANES; i++)
        indices[i] = i;
    return indices;
}

static ALWAYS_INLINE Mask lanes_below(int64_t count)
{
    return lane_indices() < (int32_t)min_i64(count, LANES);
}

static ALWAYS_INLINE bool mask_any(Mask mask)
{
    uint64_t any = 0;
    UNROLLED
    for (int i = 0; i < LANES / 2; i++)
        any |= ((Longs)mask)[i];
    return any;
}

/* Computes portable_expf in every lane. */
static ALWAYS_INLINE Vector vector_exp(Vector x)
{
    const float taylor[] = EXP_TAYLOR;
    Vector rounded = vector_fma(x, vector_broadcast(EXP_LOG2E), vector_broadcast(EXP_ROUNDER));
    Vector n = rounded - EXP_ROUNDER;
    Vector r = vector_fma(n, vector_broadcast(-EXP_LN2_LOW), vector_fma(n, vector_broadcast(-EXP_LN2_HIGH), x));
    Vector sum = vector_broadcast(taylor[EXP_DEGREE]);
    UNROLLED
    for (int power = EXP_DEGREE - 1; power >= 0; power--)
        sum = vector_fma(sum, r, vector_broadcast(taylor[power]));
    Vector value = sum * (Vector)((Words)rounded << 23);
    return vector_select(x > EXP_MAX_INPUT, vector_broadcast(INFINITY),
                         vector_select(x < EXP_MIN_INPUT, (Vector){0}, value));
}

/* Computes dropout_factor for the columns from `first` on. */
static ALWAYS_INLINE Vector vector_dropout_factors(const Dropout *dropout, uint32_t row_key, int64_t first)
{
    Words words = ((Words)lane_indices() + (uint32_t)first) * COLUMN_MULTIPLIER + row_key;
    MURMUR_FMIX32(words);
    return vector_select(words < dropout->threshold, (Vector){0}, vector_broadcast(dropout->scale));
}
