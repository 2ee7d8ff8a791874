/* The memory that a request's replies and its answer are likely to take. It is promised before they start, so that a
 * request is refused at once and not after its work. The meter, and not this, keeps them within the quota. */
#pragma once

#include "launch/serve/openai/completion_request.h"

int64_t completion_memory_estimate(const CompletionRequest *params);
