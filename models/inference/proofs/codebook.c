/* Builds the codebook, by spreading points over the sphere with Adam, or reads it from a file. */
#include "models/inference/proofs/codebook.h"

#include "core/io/file.h"
#include "core/math/portable_math.h"
#include "models/inference/proofs/primitives.h"
#include "models/weights/formats/tensor_file.h"

/* The method starts each point as one period of values repeated, and treats the repeats alike. So it is enough to
 * optimise one period. */
enum { PERIOD = 16, REPEATS = CODEBOOK_WIDTH / PERIOD, ADAM_STEPS = 500 };

#define EPSILON 1e-8
#define ADAM_LR 0.05
#define ADAM_BETA1 0.9
#define ADAM_BETA2 0.999

typedef struct {
    double at[CODEBOOK_POINTS][PERIOD];
} PointPeriods;

/* Returns the dot product of two whole points, from a period of each. */
static double periods_dot(const double *a, const double *b)
{
    double sum = 0.0;
    for (int d = 0; d < PERIOD; d++)
        sum += a[d] * b[d];
    return REPEATS * sum;
}

static PointPeriods periods_normalized(PointPeriods periods)
{
    for (int j = 0; j < CODEBOOK_POINTS; j++) {
        double divisor = sqrt(periods_dot(periods.at[j], periods.at[j])) + EPSILON;
        for (int d = 0; d < PERIOD; d++)
            periods.at[j][d] /= divisor;
    }
    return periods;
}

/* Mirrors the digits of `index` in `base` around the radix point. */
static double radical_inverse(int index, int base)
{
    double inverse = 0.0;
    int scale = base;
    for (int rest = index; rest > 0; rest /= base) {
        inverse += (double)(rest % base) / scale;
        scale *= base;
    }
    return inverse;
}

/* The points start as Halton's sequence, mapped through the logit function. */
static PointPeriods periods_initial(void)
{
    static const int primes[PERIOD] = {2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53};
    PointPeriods periods;
    for (int j = 0; j < CODEBOOK_POINTS; j++) {
        for (int d = 0; d < PERIOD; d++) {
            double inverse = fmin(0.99, fmax(0.01, radical_inverse(j + 1, primes[d])));
            periods.at[j][d] = portable_log(inverse / (1.0 - inverse));
        }
    }
    return periods_normalized(periods);
}

/* The energy is the sum of 1 / squared distance over all ordered pairs of the normalised points. */
static PointPeriods energy_gradient(const PointPeriods *periods)
{
    PointPeriods unit = periods_normalized(*periods);
    PointPeriods gradient = {0};
    for (int a = 0; a < CODEBOOK_POINTS; a++) {
        double *grad = gradient.at[a];
        for (int b = 0; b < CODEBOOK_POINTS; b++) {
            double difference[PERIOD];
            for (int d = 0; d < PERIOD; d++)
                difference[d] = unit.at[a][d] - unit.at[b][d];
            double squared = periods_dot(difference, difference) + EPSILON;
            for (int d = 0; d < PERIOD; d++)
                grad[d] -= 4.0 * difference[d] / (squared * squared);
        }
        double length = sqrt(periods_dot(periods->at[a], periods->at[a]));
        double radial = periods_dot(grad, unit.at[a]);
        for (int d = 0; d < PERIOD; d++)
            grad[d] = (grad[d] - radial * periods->at[a][d] / length) / (length + EPSILON);
    }
    return gradient;
}

void codebook_build(Codebook *codebook)
{
    PointPeriods periods = periods_initial();
    PointPeriods exp_avg = {0};
    PointPeriods exp_avg_sq = {0};
    for (int step = 1; step <= ADAM_STEPS; step++) {
        PointPeriods gradient = energy_gradient(&periods);
        double step_size = ADAM_LR / (1.0 - portable_pow(ADAM_BETA1, step));
        double bias_correction2 = 1.0 - portable_pow(ADAM_BETA2, step);
        for (int j = 0; j < CODEBOOK_POINTS; j++) {
            for (int d = 0; d < PERIOD; d++) {
                double grad = gradient.at[j][d];
                exp_avg.at[j][d] = ADAM_BETA1 * exp_avg.at[j][d] + (1.0 - ADAM_BETA1) * grad;
                exp_avg_sq.at[j][d] = ADAM_BETA2 * exp_avg_sq.at[j][d] + (1.0 - ADAM_BETA2) * grad * grad;
                periods.at[j][d] -=
                    step_size * exp_avg.at[j][d] / (sqrt(exp_avg_sq.at[j][d] / bias_correction2) + EPSILON);
            }
        }
    }
    periods = periods_normalized(periods);
    for (int j = 0; j < CODEBOOK_POINTS; j++)
        for (int d = 0; d < CODEBOOK_WIDTH; d++)
            codebook->points[j][d] = (float)periods.at[j][d % PERIOD];
}

static bool points_read(Pool *pool, const char *path, Codebook *codebook, Error *error)
{
    Text bytes;
    TensorFile file;
    if (path_size(path) == sizeof *codebook) {
        if (!file_read(pool, path, sizeof *codebook, &bytes, error))
            return false;
        memcpy(codebook, bytes.bytes, (size_t)bytes.size);
        return true;
    }
    if (!tensor_file_open(pool, path, &file, error))
        return false;
    if (file.count != 1 || stored_rows(file.tensors) != CODEBOOK_POINTS ||
        stored_columns(file.tensors) != CODEBOOK_WIDTH)
        return FAIL_INPUT(error, "%s is no codebook, which is one tensor of %d x %d floats", path, CODEBOOK_POINTS,
                          CODEBOOK_WIDTH);
    return stored_read(file.tensors, (Range){0, CODEBOOK_POINTS}, (Range){0, CODEBOOK_WIDTH}, (float *)codebook, error);
}

bool codebook_read(const char *path, Codebook *codebook, Error *error)
{
    Pool pool = {0};
    *codebook = (Codebook){0};
    bool ok = points_read(&pool, path, codebook, error);
    pool_free(&pool);
    if (!ok)
        return false;
    for (int j = 0; j < CODEBOOK_POINTS; j++) {
        double squared_length = vector_dot(codebook->points[j], codebook->points[j], CODEBOOK_WIDTH);
        bool is_unit = fabs(squared_length - 1.0) < 1e-3; /* false for NaN too */
        if (!is_unit)
            return FAIL_INPUT(error, "%s is no codebook, since its row %d is not of length 1", path, j);
    }
    return true;
}

Digest codebook_digest(const Codebook *codebook)
{
    return sha256_of(codebook, sizeof *codebook);
}

int codebook_nearest(const Codebook *codebook, const float *vector, float scores[CODEBOOK_POINTS])
{
    int best = 0;
    for (int j = 0; j < CODEBOOK_POINTS; j++) {
        scores[j] = (float)vector_dot(vector, codebook->points[j], CODEBOOK_WIDTH);
        if (scores[j] > scores[best])
            best = j;
    }
    return best;
}
