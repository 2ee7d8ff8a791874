/* The versions of the libraries that this process has loaded, which an upgrade changes without a new build. */
#pragma once

#include "kernels/backend.h"

/* New objects, by name. A GPU's are those loaded so far, and any other back end has none. */
json_t *host_library_versions(void);
json_t *gpu_library_versions(const Backend *backend);
