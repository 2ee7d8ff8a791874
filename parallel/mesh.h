/* Ranks on a grid of four axes. Tensor ranks talk most, so they are neighbours; then come context, data and pipeline
 * ranks, which talk least. */
#pragma once

#include "parallel/world.h"

/* How a pipeline's stages share the blocks out. */
typedef enum {
    SPLIT_AUTO,
    SPLIT_EVEN,
    SPLIT_BALANCED, /* the last stage gets fewer, since it has the head too */
} Split;

/* A member that is 0 counts as 1. */
typedef struct {
    int64_t data, tensor, pipeline, context;
    int64_t laps; /* that a micro-batch makes round the pipeline ranks; several interleave the schedule */
    Split split;
} MeshShape;

/* What a rank would have sent along an axis. */
typedef struct {
    double messages, bytes;
} Traffic;

/* The ranks that differ from this one along one axis. */
typedef struct {
    int size, index;
    int first_rank, stride;
    Link *link;       /* NULL where messages go through the hosts */
    Traffic *traffic; /* if set, it counts */
} Axis;

typedef struct {
    Transport *transport;
    Axis data, tensor, pipeline, context;
    Axis replicas; /* data and context together: the ranks that compute with the same weights */
    int laps;
    Split split;
} Mesh;

MeshShape mesh_shape_filled(MeshShape shape);
int64_t mesh_shape_ranks(MeshShape shape);

static inline int axis_rank(Axis axis, int index)
{
    return axis.first_rank + index * axis.stride;
}

static inline bool axis_is_last(Axis axis)
{
    return axis.index == axis.size - 1;
}

/* The mesh as one rank sees it. Planning passes no transport. */
Mesh mesh_create(MeshShape shape, int rank, Transport *transport);

/* Turns the pipeline round, so that rank 0 is on its last stage. */
Mesh mesh_reversed(Mesh mesh);

/* Collective. Links the devices along each axis, if the world's are to be linked. Free the pool on every rank at once.
 */
MUST_CHECK bool mesh_connect(Pool *pool, const World *world, Backend *backend, Mesh *mesh, Error *error);

/* Leave every rank with the sum over an axis, or over all ranks, of a few `integers`. `inbox` is as large. */
void axis_sum(const Mesh *mesh, Backend *backend, Axis axis, Tensor integers, Tensor inbox);
void mesh_sum(const Mesh *mesh, Backend *backend, Tensor integers, Tensor inbox);

/* Adds a dense tensor to an exchange with the rank at `index` on an axis. */
void axis_send(Exchange *exchange, Axis axis, int index, Tensor tensor);
void axis_receive(Exchange *exchange, Axis axis, int index, Tensor tensor);
