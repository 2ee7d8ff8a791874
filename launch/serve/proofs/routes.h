/* The routes of Gonka's proof of compute. */
#pragma once

#include "launch/common/protocol.h"
#include "launch/serve/call.h"

MUST_CHECK bool pow_start(Call *call, json_t *body, Error *error);
MUST_CHECK bool pow_generate(Call *call, json_t *body, Error *error);
MUST_CHECK bool pow_stop(Call *call, json_t *body, Error *error);

MUST_CHECK bool pow_result(Call *call, Error *error);
MUST_CHECK bool pow_status(Call *call, Error *error);
MUST_CHECK bool pow_versions(Call *call, Error *error);

/* The protocol's shape for errors. */
char *pow_failure_format(Pool *pool, int status, const char *message);

/* Fails the call's line as the protocol says, if inference has to stand aside for a round. */
void pow_exclude(Call *call);
