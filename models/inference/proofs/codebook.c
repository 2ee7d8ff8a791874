#include "models/inference/proofs/codebook.h"

#include "core/io/file.h"
#include "core/math/portable_math.h"
#include "models/inference/proofs/primitives.h"
#include "models/weights/formats/tensor_file.h"

/* The recipe starts every row with one period repeated, and treats its repeats alike, so one period is all there is. */
enum { PERIOD = 16, REPEATS = CODEBOOK_WIDTH / PERIOD, ADAM_STEPS = 500 };

#define EPSILON 1e-8
#define ADAM_RATE 0.05
#define FIRST_DECAY 0.9
#define SECOND_DECAY 0.999

typedef struct {
    double at[CODEBOOK_POINTS][PERIOD];
} Table;

static double whole_dot(const double *a, const double *b)
{
    double sum = 0.0;
    for (int d = 0; d < PERIOD; d++)
        sum += a[d] * b[d];
    return REPEATS * sum;
}

static Table table_normalised(Table table)
{
    for (int j = 0; j < CODEBOOK_POINTS; j++) {
        double divisor = sqrt(whole_dot(table.at[j], table.at[j])) + EPSILON;
        for (int d = 0; d < PERIOD; d++)
            table.at[j][d] /= divisor;
    }
    return table;
}

/* Halton's sequence, through the logit. */
static Table table_start(void)
{
    static const int primes[PERIOD] = {2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53};
    Table table;
    for (int j = 0; j < CODEBOOK_POINTS; j++) {
        for (int d = 0; d < PERIOD; d++) {
            double inverse = 0.0;
            for (int rest = j + 1, place = primes[d]; rest; rest /= primes[d], place *= primes[d])
                inverse += (double)(rest % primes[d]) / place;
            inverse = fmin(0.99, fmax(0.01, inverse));
            table.at[j][d] = portable_log(inverse / (1.0 - inverse));
        }
    }
    return table_normalised(table);
}

/* Of the sum of 1 / squared distance over ordered pairs of the normalised rows. */
static Table energy_gradient(const Table *table)
{
    Table unit = table_normalised(*table);
    Table gradient = {0};
    for (int a = 0; a < CODEBOOK_POINTS; a++) {
        double *slope = gradient.at[a];
        for (int b = 0; b < CODEBOOK_POINTS; b++) {
            double gap[PERIOD];
            for (int d = 0; d < PERIOD; d++)
                gap[d] = unit.at[a][d] - unit.at[b][d];
            double squared = whole_dot(gap, gap) + EPSILON;
            for (int d = 0; d < PERIOD; d++)
                slope[d] -= 4.0 * gap[d] / (squared * squared);
        }
        double length = sqrt(whole_dot(table->at[a], table->at[a]));
        double outward = whole_dot(slope, unit.at[a]);
        for (int d = 0; d < PERIOD; d++)
            slope[d] = (slope[d] - outward * table->at[a][d] / length) / (length + EPSILON);
    }
    return gradient;
}

void codebook_build(Codebook *codebook)
{
    Table table = table_start();
    Table first = {0};
    Table second = {0};
    for (int step = 1; step <= ADAM_STEPS; step++) {
        Table gradient = energy_gradient(&table);
        double rate = ADAM_RATE / (1.0 - portable_pow(FIRST_DECAY, step));
        double correction = 1.0 - portable_pow(SECOND_DECAY, step);
        for (int j = 0; j < CODEBOOK_POINTS; j++) {
            for (int d = 0; d < PERIOD; d++) {
                double slope = gradient.at[j][d];
                first.at[j][d] = FIRST_DECAY * first.at[j][d] + (1.0 - FIRST_DECAY) * slope;
                second.at[j][d] = SECOND_DECAY * second.at[j][d] + (1.0 - SECOND_DECAY) * slope * slope;
                table.at[j][d] -= rate * first.at[j][d] / (sqrt(second.at[j][d] / correction) + EPSILON);
            }
        }
    }
    table = table_normalised(table);
    for (int j = 0; j < CODEBOOK_POINTS; j++)
        for (int d = 0; d < CODEBOOK_WIDTH; d++)
            codebook->points[j][d] = (float)table.at[j][d % PERIOD];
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
    for (int j = 0; ok && j < CODEBOOK_POINTS; j++)
        ok = fabs(vector_dot(codebook->points[j], codebook->points[j], CODEBOOK_WIDTH) - 1.0) < 1e-3 ||
             FAIL_INPUT(error, "%s is no codebook, since its row %d is not of length 1", path, j);
    return ok;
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
        best = scores[j] > scores[best] ? j : best;
    }
    return best;
}
