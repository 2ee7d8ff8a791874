/* The routes of Gonka's proof of compute. */
#pragma once

#include "launch/common/protocol.h"
#include "launch/serve/http/request.h"

MUST_CHECK bool pow_start(HttpRequest *request, json_t *body, Error *error);
MUST_CHECK bool pow_generate(HttpRequest *request, json_t *body, Error *error);
MUST_CHECK bool pow_stop(HttpRequest *request, json_t *body, Error *error);

MUST_CHECK bool pow_result(HttpRequest *request, Error *error);
MUST_CHECK bool pow_status(HttpRequest *request, Error *error);
MUST_CHECK bool pow_versions(HttpRequest *request, Error *error);

/* The protocol's shape for errors. */
char *pow_failure_format(Pool *pool, int status, const char *message);

/* Fails the call's line as the protocol says, if inference has to stand aside for a round. */
void pow_exclude(HttpRequest *request);
