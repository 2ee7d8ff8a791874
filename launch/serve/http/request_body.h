/* Receives a request's body into memory that is reserved first. These functions run on the event loop. */
#pragma once

#include "launch/serve/http/request.h"

enum { MAX_BODY_BYTES = 16 * MIB };

/* Whether the headers announce a body. */
bool request_has_body(const HttpRequest *request);

/* Prepares to keep the body, which is otherwise discarded. It sends an error if Content-Length is too large, or if the
 * memory cannot be reserved. */
void request_body_expect(HttpRequest *request);

/* Adds a piece that has arrived. It sends the same errors for a chunked body that outgrows the limits. */
void request_body_append(HttpRequest *request, Text piece);

/* Once the body is complete, any thread may call this. */
void request_body_free(HttpRequest *request);
