/* Rejects any key in a chat request, at any depth, that neither the server nor the chat template would read. */
#pragma once

#include "launch/serve/openai/json_body.h"

/* Checks `messages` and `chat_template_kwargs`, as the client sent them. */
MUST_CHECK bool message_keys_check(HttpRequest *request, const json_t *body, Error *error);
