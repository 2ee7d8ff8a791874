/* What checkpoints, locks and audits record about the program and the machine that produced a result. Each call returns
 * a new JSON object. */
#pragma once

#include "parallel/world.h"

/* Returns the operator version of each kernel, and that of the batch sampler. */
json_t *provenance_operator_versions(void);

/* Returns MINX's version and commit, and a digest of any changes since. Outside git all but the version are null. */
json_t *provenance_source(void);

/* Returns the device, the processor, the kernels, and the numbers of ranks and threads. */
json_t *provenance_hardware(const World *world, const Backend *backend);

/* Returns the source, and the versions of the compiler, MPI, HDF5 and the operating system. */
json_t *provenance_environment(void);
