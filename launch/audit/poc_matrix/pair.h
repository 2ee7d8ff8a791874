/* Starts a prover, and a validator that is as unlike it as this host allows. */
#pragma once

#include "launch/audit/poc_matrix/member.h"
#include "launch/common/program.h"

typedef struct {
    const char *model, *validator_model;
    int64_t budget, context;
    const char *codebook; /* or NULL */
    const char *callback;
} PairPlan;

/* Both are greeted too. The session's pool stops them. */
MUST_CHECK bool pair_start(const Session *session, PairPlan plan, Member *prover, Member *validator, Error *error);
