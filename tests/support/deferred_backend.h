/* A backend as unforgiving as a GPU. Its memory faults when host code touches it, and a stream does nothing until
 * someone waits for it, and then only up to the event waited for. A missing wait or copy so gives a wrong result. */
#pragma once

#include "kernels/backend.h"

/* Takes over `host`, which does the work. */
Backend *backend_deferred(Backend *host);
