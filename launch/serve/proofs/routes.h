/* The HTTP routes of the proof API. */
#pragma once

#include "launch/serve/routes.h"

/* Their handlers need the server's `proofs`. */
extern const Route proof_routes[];

/* Returns NULL unless the path lies under one of the API's two prefixes. Otherwise it gives the request that API's
 * format for errors, and returns the path as `proof_routes` spells it. */
const char *proof_routes_claim(HttpRequest *request, const char *path);
