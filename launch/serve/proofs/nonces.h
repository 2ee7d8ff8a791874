/* Reads a request's nonces, and joins each to what another prover says of it. */
#pragma once

#include "launch/serve/proofs/request.h"

/* For a commission that has its challenge. */
MUST_CHECK bool proof_nonces_parse(HttpRequest *request, json_t *body, ProofRequest *commission, Error *error);
