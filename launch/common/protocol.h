/* The names on which the server and its clients among these programs agree. */
#pragma once

#define KEY_VARIABLE "MINX_API_KEY"

/* The routes of the proofs, and the spelling that the network's node has for them. */
#define POW_PREFIX "/api/v1/pow"
#define POW_NODE_PREFIX "/api/v1/inference/pow"
