/* Errors in the shape that OpenAI's API gives them. */
#pragma once

#include "launch/serve/http/response.h"

/* Returns {"error": {"message": ..., "type": ..., "param": ..., "code": ...}}. It is an ErrorFormatter. */
char *openai_error_format(Pool *pool, int status, ErrorDetails details, const char *message);
