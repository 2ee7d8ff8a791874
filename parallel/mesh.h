/* The device mesh: ranks on a grid of four axes. Tensor-parallel ranks talk most, so they are neighbours; then come
 * context-, data- and pipeline-parallel ranks, which talk least. parallel/axes/ has what each axis does.
 *
 * Hybrid sharding and expert parallelism add no ranks. They divide the data x context ranks in another way:
 *
 *     data x context = replicate x shards[DENSE_WEIGHTS]
 *                                  shards[DENSE_WEIGHTS] = shards[EXPERT_WEIGHTS] x expert
 *
 * In each product, the ranks of the last factor are nearest to each other. */
#pragma once

#include "core/config/toggle.h"
#include "parallel/world.h"

/* How the layers are divided among the pipeline stages. */
typedef enum {
    LAYER_SPLIT_AUTO,
    LAYER_SPLIT_EVEN,
    LAYER_SPLIT_BALANCED, /* the last stage gets fewer, since it has the head too */
} LayerSplit;

/* The degree of each kind of parallelism. A count of 0 means 1. */
typedef struct {
    int64_t data, tensor, pipeline, context;
    int64_t replicate;      /* HSDP's groups, which must divide `data` */
    int64_t expert;         /* must divide the ranks of one such group */
    Toggle sequence;        /* sequence parallelism among the tensor-parallel ranks */
    int64_t virtual_stages; /* on each pipeline rank; more than one selects the interleaved schedule */
    LayerSplit split;
} MeshShape;

/* What a rank would have sent along an axis, for the planner's cost model. */
typedef struct {
    double messages, bytes;
    double collective_bytes; /* the part of `bytes` in all-gathers and reduce-scatters, which NCCL sends round a ring */
    double overlapped_bytes; /* the part of `bytes` that travels while a kernel runs */
} Traffic;

/* A process group: the ranks that differ from this one along one axis. */
typedef struct {
    int size, index;
    int first_rank, stride;
    Communicator *communicator; /* NCCL's; NULL where messages go through MPI */
    Traffic *traffic;           /* if set, every send is counted here */
} Axis;

/* Without expert parallelism every weight counts as dense. */
typedef enum {
    DENSE_WEIGHTS,
    EXPERT_WEIGHTS,
    WEIGHT_KIND_COUNT,
} WeightKind;

typedef struct {
    Transport *transport;
    Axis data, tensor, pipeline, context;
    Axis shards[WEIGHT_KIND_COUNT]; /* the ranks over which FSDP and ZeRO-1 shard each kind of weight */
    Axis replicate;                 /* HSDP: the ranks that hold the same shards */
    Axis expert;                    /* the ranks that hold different experts, and send each other tokens */
    bool sequence_parallel;         /* never with one tensor-parallel rank */
    int virtual_stages;
    LayerSplit split;

    /* placement_create sets these three, which decide which ranks send to each other. */
    bool sums_in_any_order;            /* tensor-parallel ranks may leave their float sums to NCCL's all-reduce */
    bool context_has_all_to_all;       /* otherwise context-parallel ranks use only all-gather and reduce-scatter */
    const bool *has_tied_weights_with; /* [pipeline.size]: whether that rank and this one hold a tied weight */

    /* communicators_open sets these two. */
    bool connected;
    int64_t communicator_bytes; /* the device memory that NCCL took */
} Mesh;

/* Replaces each count of 0 with 1, an automatic split with the even one, and an automatic `sequence` with off. */
MeshShape mesh_shape_with_defaults(MeshShape shape);

int64_t mesh_shape_world_size(MeshShape shape);

/* Returns the ranks in one of HSDP's groups, which between them hold the whole state of a pipeline stage's partition.
 */
int64_t mesh_shape_shard_ranks(MeshShape shape);

/* Returns the mesh as one rank sees it. The planner passes no transport. */
Mesh mesh_create(MeshShape shape, int rank, Transport *transport);

/* Returns the mesh with its pipeline axis turned round, so that rank 0 has the last stage. */
Mesh mesh_reverse_pipeline(Mesh mesh);

/* Returns the mesh with its context-parallel ranks as further data-parallel ranks. That axis has no communicator. */
Mesh mesh_context_as_data(Mesh mesh);

/* Returns the world rank of the axis's member at `index`. */
static inline int axis_rank(Axis axis, int index)
{
    return axis.first_rank + index * axis.stride;
}

static inline bool axis_is_last(Axis axis)
{
    return axis.index == axis.size - 1;
}

/* Returns the rows of a padded shard. NCCL's collectives need equal shards, so the last ones may be partly or wholly
 * padding, and memory that a collective touches must include that padding. */
static inline int64_t axis_shard_rows(Axis axis, int64_t rows)
{
    return ceil_div(rows, axis.size);
}

/* Returns the rows in the shard of the member at `index`, without padding. */
static inline Range axis_shard(Axis axis, int index, int64_t rows)
{
    int64_t size = axis_shard_rows(axis, rows);
    return range_chunk(rows, min_i64(rows, index * size), size);
}
