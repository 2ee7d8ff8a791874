/* What a checkpoint records about the program and the machine that wrote it. Each call gives a new object. */
#pragma once

#include "parallel/world.h"

/* The kernels' versions, and the sampler's. */
json_t *provenance_operator_versions(void);

/* MINX's version and commit, and a digest of any changes since. Outside git all but the version are null. */
json_t *provenance_source(void);

json_t *provenance_hardware(const World *world, const Backend *backend);
json_t *provenance_environment(void);
