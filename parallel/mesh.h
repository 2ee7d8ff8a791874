/* Ranks on a grid of four axes. Tensor ranks talk most, so they are neighbours; then come context, data and pipeline
 * ranks, which talk least. */
#pragma once

#include "parallel/world.h"

/* How a pipeline's stages share the blocks out. */
typedef enum {
    LAYER_SPLIT_AUTO,
    LAYER_SPLIT_EVEN,
    LAYER_SPLIT_BALANCED, /* the last stage gets fewer, since it has the head too */
} LayerSplit;

/* A member that is 0 counts as 1. */
typedef struct {
    int64_t data, tensor, pipeline, context;
    int64_t virtual_stages; /* that a micro-batch makes round the pipeline ranks; several interleave the schedule */
    LayerSplit split;
} MeshShape;

/* What a rank would have sent along an axis. */
typedef struct {
    double messages, bytes;
} Traffic;

/* The ranks that differ from this one along one axis. */
typedef struct {
    int size, index;
    int first_rank, stride;
    Communicator *communicator; /* NULL where messages go through the hosts */
    Traffic *traffic;           /* if set, it counts */
} Axis;

typedef struct {
    Transport *transport;
    Axis data, tensor, pipeline, context;
    Axis replicas; /* data and context together: the ranks that compute with the same weights */
    int virtual_stages;
    LayerSplit split;

    /* These say which ranks send to each other. A placement sets them. */
    bool sums_in_any_order; /* so tensor ranks may leave their sums of floats to a link's all-reduce */
    /* For each pipeline rank, whether it swaps the gradients of shared weights with this one. */
    const bool *has_tied_weights_with;

    bool connected;
    int64_t communicator_bytes; /* of the device's memory, that connecting has taken */
} Mesh;

MeshShape mesh_shape_with_defaults(MeshShape shape);
int64_t mesh_shape_world_size(MeshShape shape);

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
Mesh mesh_reverse_pipeline(Mesh mesh);

/* Leave every rank with the sum over an axis, or over all ranks, of a few `integers`. `inbox` is as large. */
void axis_all_reduce(const Mesh *mesh, Backend *backend, Axis axis, Tensor integers, Tensor inbox);
void mesh_all_reduce(const Mesh *mesh, Backend *backend, Tensor integers, Tensor inbox);

/* Adds a dense tensor to an exchange with the rank at `index` on an axis. */
void axis_send(Exchange *exchange, Axis axis, int index, Tensor tensor);
void axis_receive(Exchange *exchange, Axis axis, int index, Tensor tensor);

/* Adds the all-reduce of an axis that has a link. */
void axis_nccl_all_reduce(Exchange *exchange, Axis axis, Tensor values, Reduction reduction);

/* Rows are dealt to an axis in equal shards, as NCCL's collectives need them, so the last shards may be short or
 * empty. Memory that a collective touches must have room for the padding. */
static inline int64_t axis_shard_rows(Axis axis, int64_t rows)
{
    return ceil_div(rows, axis.size);
}

static inline Range axis_shard(Axis axis, int index, int64_t rows)
{
    int64_t size = axis_shard_rows(axis, rows);
    return range_chunk(rows, min_i64(rows, index * size), size);
}

/* Adds what fills the other ranks' shards of `whole`. Over a link it fills this rank's too. */
void axis_all_gather(Exchange *exchange, Axis axis, Tensor whole, Tensor shard);

/* Adds what brings every rank's contribution to the owner of each shard. Gives the rows of `inbox` that will hold
 * those, one after another. Over a link there are none, since the sum is left in this rank's shard of `whole`. */
Tensor axis_reduce_scatter(Exchange *exchange, Axis axis, Tensor whole, Tensor inbox);
