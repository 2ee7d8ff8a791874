/* Distances between proofs, and the binomial test for fraud. */
#include "models/inference/proofs/validation.h"

#include "core/math/portable_math.h"
#include "models/inference/proofs/primitives.h"

ProofDistance proof_distance_to_vector(const Proof *proof, const char *received)
{
    Pool pool = {0};
    int64_t count = proof->challenge->k_dim;
    float *difference = POOL_NEW(&pool, float, count);
    ProofDistance result = {INFINITY, count};
    if (vector_decode(received, difference, count)) {
        for (int64_t i = 0; i < count; i++) {
            difference[i] -= f16_to_float(f16_from_float(proof->vectors[i]));
            if (difference[i] == 0.0f)
                result.differences--;
        }
        result.distance = sqrt(vector_dot(difference, difference, count));
    }
    pool_free(&pool);
    return result;
}

ProofDistance proof_distance_to_points(const Proof *proof)
{
    int64_t steps = proof->challenge->max_tokens + 1;
    ProofDistance result = {0};
    if (!proof->claimed_points)
        return (ProofDistance){INFINITY, steps};
    for (int64_t step = 0; step < steps; step++) {
        if (proof->matches[step].point != proof->claimed_points[step])
            result.differences++;
        result.distance = fmax(result.distance, proof->matches[step].margin);
    }
    return result;
}

bool proof_distance_is_mismatch(ProofDistance result, const StatTest *test)
{
    return test->exact ? result.differences > 0 : result.distance > test->dist_threshold;
}

/* Each term follows from the one before, as a logarithm, so that none underflows on the way. */
double binomial_tail(int64_t min_successes, int64_t trials, double chance)
{
    if (min_successes == 0 || chance == 1.0)
        return 1.0;
    double odds = chance / (1.0 - chance);
    double log_term = (double)trials * portable_log(1.0 - chance);
    double sum = 0.0;
    for (int64_t successes = 1; successes <= trials; successes++) {
        log_term += portable_log(odds * (double)(trials - successes + 1) / (double)successes);
        if (successes >= min_successes)
            sum += portable_exp(log_term);
    }
    return fmin(1.0, sum);
}

FraudTestResult fraud_test(const StatTest *test, int64_t mismatches, int64_t compared)
{
    double p_value = binomial_tail(mismatches, compared, test->exact ? 0.0 : test->p_mismatch);
    return (FraudTestResult){p_value, test->exact ? mismatches > 0 : p_value < test->fraud_threshold};
}
