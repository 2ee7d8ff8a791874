/* Reads a request's nonces, and joins each to what another prover says of it. */
#pragma once

#include "launch/serve/proofs/commission.h"

/* For a commission that has its challenge. */
MUST_CHECK bool items_read(Call *call, json_t *body, Commission *commission, Error *error);
