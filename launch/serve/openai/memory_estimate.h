/* Estimates the host memory of a completion, for admission control. That much is reserved before generation starts, so
 * that a request is refused at once and not after its work. The meter, and not this estimate, enforces the quota. */
#pragma once

#include "launch/serve/openai/completion_request.h"

/* Returns the bytes that the request's choices and its response are likely to take. */
int64_t completion_memory_estimate(const CompletionRequest *params);
