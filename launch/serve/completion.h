/* /v1/completions and /v1/chat/completions: a request's choices go to the engine, and their news to the client. */
#pragma once

#include "launch/serve/call.h"

bool completion_of_text(Call *call, json_t *body, Error *error);
bool completion_of_chat(Call *call, json_t *body, Error *error);
