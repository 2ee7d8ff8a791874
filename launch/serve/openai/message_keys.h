/* Refuses what a chat request holds, at any depth, that neither we nor the template would read. */
#pragma once

#include "launch/serve/openai/json_body.h"

/* For `messages` and `chat_template_kwargs`, as the client sent them. */
MUST_CHECK bool message_keys_check(HttpRequest *request, const json_t *body, Error *error);
