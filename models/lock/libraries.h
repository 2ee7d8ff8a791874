/* The versions of the libraries that this process has loaded, which an upgrade changes without a new build. */
#pragma once

#include "kernels/backend.h"

/* Each returns a new JSON object from library names to versions. A GPU backend lists the libraries that it has loaded
 * so far, and any other backend has none. */
json_t *host_library_versions(void);
json_t *gpu_library_versions(const Backend *backend);
