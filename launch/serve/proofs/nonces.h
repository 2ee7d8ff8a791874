/* Parses a proof request's `nonces`, and joins each to its claim from `validation` or `enforced_k_steps`. */
#pragma once

#include "launch/serve/proofs/request.h"

/* The request's challenge must have been filled in. */
MUST_CHECK bool proof_nonces_parse(HttpRequest *request, json_t *body, ProofRequest *params, Error *error);
