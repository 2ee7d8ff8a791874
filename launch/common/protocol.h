/* The names on which the server and its clients among these programs agree. */
#pragma once

#define API_KEY_VARIABLE "MINX_API_KEY"

/* The routes of proofs are served under both prefixes. The second is the one that Gonka's node uses. */
#define PROOF_ROUTE_PREFIX "/api/v1/pow"
#define PROOF_NODE_ROUTE_PREFIX "/api/v1/inference/pow"
