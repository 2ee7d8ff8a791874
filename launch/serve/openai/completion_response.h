/* Writes a completion in OpenAI's format: as one JSON object, or as chunks in server-sent events (SSE). Both functions
 * are handlers of a request whose `state` is a Completion, and append to its `response_body`. */
#pragma once

#include "launch/serve/openai/completion.h"

/* Writes the whole response, once all choices have finished, and ends the request. */
bool completion_write_response(HttpRequest *request, Error *error);

/* Writes events for what the choices have generated since the last call, as far as the client keeps up. After the last
 * of them it writes [DONE]. */
bool completion_write_events(HttpRequest *request, Error *error);
