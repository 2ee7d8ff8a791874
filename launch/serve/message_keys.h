/* Refuses what a chat request holds, at any depth, that neither we nor the template would read. */
#pragma once

#include "launch/serve/body.h"

/* For `messages` and `chat_template_kwargs`, as the client sent them. */
MUST_CHECK bool message_keys_check(Call *call, const json_t *body, Error *error);
