/* Starts a prover on this host, and a validator that is as unlike it as the host allows. */
#pragma once

#include "launch/audit/poc_matrix/node.h"
#include "launch/common/program.h"

typedef struct {
    const char *model, *validator_model;
    int64_t memory_budget; /* or 0 */
    int64_t max_model_len;
    const char *codebook; /* or NULL */
    const char *callback_url;
} LocalNodesConfig;

/* Starts both servers and connects to them. Freeing the session's pool stops them. */
MUST_CHECK bool local_nodes_start(const Session *session, LocalNodesConfig config, ProofNode *prover,
                                  ProofNode *validator, Error *error);
