/* Validates proofs: measures how far another prover's artifacts are from this one's, and tests whether so many
 * mismatches are fraud. */
#pragma once

#include "models/inference/proofs/proof.h"

/* The parameters of the test, under the protocol's names. */
typedef struct {
    double dist_threshold;  /* an artifact that is further away is a mismatch */
    double p_mismatch;      /* the chance of a mismatch from an honest prover */
    double fraud_threshold; /* a lower p-value is fraud */
    bool exact;             /* in place of those three: any difference is fraud */
} StatTest;

typedef struct {
    double distance;     /* infinite for a malformed artifact */
    int64_t differences; /* values or steps that are not the same */
} ProofDistance;

/* For a prefill proof: returns the L2 distance to the encoded vector that was received. */
ProofDistance proof_distance_to_vector(const Proof *proof, const char *received);

/* For a decode proof: returns the largest margin by which a claimed point lost. A proof without claimed points counts
 * as having malformed ones. */
ProofDistance proof_distance_to_points(const Proof *proof);

bool proof_distance_is_mismatch(ProofDistance distance, const StatTest *test);

/* Returns the chance of at least `min_successes` in `trials`. */
double binomial_tail(int64_t min_successes, int64_t trials, double chance);

typedef struct {
    double p_value;
    bool fraud;
} FraudTestResult;

/* A one-sided binomial test on the mismatches among the artifacts that were compared. */
FraudTestResult fraud_test(const StatTest *test, int64_t mismatches, int64_t compared);
