/* The memory that a request's replies and its answer are likely to take. It is promised before they start, so that a
 * request is refused at once and not after its work. The meter, and not this, keeps them within the quota. */
#pragma once

#include "launch/serve/ask.h"

int64_t forecast_bytes(const Ask *ask);
