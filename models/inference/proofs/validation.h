/* Compares another prover's artifacts with this one's, and decides whether their differences are fraud. */
#pragma once

#include "models/inference/proofs/proof.h"

typedef struct {
    double dist_threshold, p_mismatch, fraud_threshold;
    bool exact; /* in place of those three: any difference is fraud */
} StatTest;

typedef struct {
    double distance;     /* infinite for a malformed artifact */
    int64_t differences; /* values or steps that are not the same */
} ProofDistance;

/* For a prefill proof. */
ProofDistance proof_distance_to_vector(const Proof *proof, const char *received);

/* For a decode proof. One that was given no points is taken to have been given malformed ones. */
ProofDistance proof_distance_to_points(const Proof *proof);

bool proof_distance_is_mismatch(ProofDistance deviation, const StatTest *test);

/* The chance of at least `least` successes in `trials`. */
double binomial_tail(int64_t least, int64_t trials, double chance);

typedef struct {
    double p_value;
    bool fraud;
} FraudTestResult;

FraudTestResult fraud_test(const StatTest *test, int64_t mismatches, int64_t scored);
