/* Joins the GPUs along each axis of a mesh. NCCL takes memory for every peer that is sent to, at the first send, so
 * those are known beforehand and connected at once. */
#pragma once

#include "parallel/mesh.h"

/* Collective, for the mesh of a placement. Does nothing unless the world's devices are to be linked. Free the pool on
 * every rank at once. */
MUST_CHECK bool communicators_open(Pool *pool, const World *world, Backend *backend, Mesh *mesh, Error *error);

/* What a plan allows for the links of a GPU. */
int64_t communicators_planned_bytes(const Mesh *mesh);
