#include "models/inference/proofs/judgement.h"

#include "core/portable_math.h"
#include "models/inference/proofs/primitives.h"

Deviation deviation_of_vector(const Proof *proof, const char *received)
{
    Pool pool = {0};
    int64_t count = proof->challenge->k_dim;
    float *gap = POOL_NEW(&pool, float, count);
    Deviation deviation = {INFINITY, count};
    if (vector_decode(received, gap, count)) {
        for (int64_t i = 0; i < count; i++) {
            gap[i] -= f16_to_float(f16_from_float(proof->vectors[i]));
            deviation.differences -= gap[i] == 0.0f;
        }
        deviation.distance = sqrt(vector_dot(gap, gap, count));
    }
    pool_free(&pool);
    return deviation;
}

Deviation deviation_of_points(const Proof *proof)
{
    int64_t steps = proof->challenge->max_tokens + 1;
    Deviation deviation = {0};
    if (!proof->claimed)
        return (Deviation){INFINITY, steps};
    for (int64_t step = 0; step < steps; step++) {
        deviation.differences += proof->snaps[step].point != proof->claimed[step];
        deviation.distance = fmax(deviation.distance, proof->snaps[step].margin);
    }
    return deviation;
}

bool deviation_mismatches(Deviation deviation, const StatTest *test)
{
    return test->exact ? deviation.differences > 0 : deviation.distance > test->dist_threshold;
}

/* Each term follows from the one before, as a logarithm, so that none underflows on the way. */
double binomial_tail(int64_t least, int64_t trials, double chance)
{
    if (least == 0 || chance == 1.0)
        return 1.0;
    double odds = chance / (1.0 - chance);
    double term = (double)trials * portable_log(1.0 - chance);
    double sum = 0.0;
    for (int64_t successes = 1; successes <= trials; successes++) {
        term += portable_log(odds * (double)(trials - successes + 1) / (double)successes);
        sum += successes >= least ? portable_exp(term) : 0.0;
    }
    return fmin(1.0, sum);
}

Judgement judgement_of(const StatTest *test, int64_t mismatches, int64_t scored)
{
    double p_value = binomial_tail(mismatches, scored, test->exact ? 0.0 : test->p_mismatch);
    return (Judgement){p_value, test->exact ? mismatches > 0 : p_value < test->fraud_threshold};
}
