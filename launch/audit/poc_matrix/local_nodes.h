/* Starts a prover, and a validator that is as unlike it as this host allows. */
#pragma once

#include "launch/audit/poc_matrix/node.h"
#include "launch/common/program.h"

typedef struct {
    const char *model, *validator_model;
    int64_t budget, context;
    const char *codebook; /* or NULL */
    const char *callback;
} LocalNodesConfig;

/* Both are greeted too. The session's pool stops them. */
MUST_CHECK bool local_nodes_start(const Session *session, LocalNodesConfig plan, ProofNode *prover,
                                  ProofNode *validator, Error *error);
