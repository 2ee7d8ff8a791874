/* /v1/completions and /v1/chat/completions: a request's choices go to the engine, and their news to the client. */
#pragma once

#include "launch/serve/http/request.h"

bool completion_create(HttpRequest *request, json_t *body, Error *error);
bool chat_completion_create(HttpRequest *request, json_t *body, Error *error);
