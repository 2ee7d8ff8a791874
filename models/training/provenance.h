/* What a checkpoint records about the program and the machine that wrote it. Each call gives a new object. */
#pragma once

#include "parallel/world.h"

/* The kernels' versions, and the sampler's. */
json_t *provenance_operator_versions(void);

json_t *provenance_hardware(const World *world, const Backend *backend);
json_t *provenance_environment(void);
