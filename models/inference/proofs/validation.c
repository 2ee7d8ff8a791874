#include "models/inference/proofs/validation.h"

#include "core/math/portable_math.h"
#include "models/inference/proofs/primitives.h"

ProofDistance proof_distance_to_vector(const Proof *proof, const char *received)
{
    Pool pool = {0};
    int64_t count = proof->challenge->k_dim;
    float *gap = POOL_NEW(&pool, float, count);
    ProofDistance deviation = {INFINITY, count};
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

ProofDistance proof_distance_to_points(const Proof *proof)
{
    int64_t steps = proof->challenge->max_tokens + 1;
    ProofDistance deviation = {0};
    if (!proof->claimed_points)
        return (ProofDistance){INFINITY, steps};
    for (int64_t step = 0; step < steps; step++) {
        deviation.differences += proof->matches[step].point != proof->claimed_points[step];
        deviation.distance = fmax(deviation.distance, proof->matches[step].margin);
    }
    return deviation;
}

bool proof_distance_is_mismatch(ProofDistance deviation, const StatTest *test)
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

FraudTestResult fraud_test(const StatTest *test, int64_t mismatches, int64_t scored)
{
    double p_value = binomial_tail(mismatches, scored, test->exact ? 0.0 : test->p_mismatch);
    return (FraudTestResult){p_value, test->exact ? mismatches > 0 : p_value < test->fraud_threshold};
}
