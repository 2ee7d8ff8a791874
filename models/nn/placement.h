/* Which part of a model one rank of a mesh holds. The pipeline axis gives it some units, the tensor axis a partition of
 * each parameter, the expert axis some of that partition's experts, and the data axis a shard of what is left to
 * update. */
#pragma once

#include "models/nn/model.h"
#include "models/nn/numerics.h"

typedef struct {
    const Model *model;
    Numerics numerics;
    Mesh mesh;
    Leaves leaves;         /* its part of every tensor-parallel partition */
    Range *virtual_stages; /* the units of each of its pipeline stages, several if they are interleaved */
    int *units;            /* the same, in one ascending list */
    int unit_count;
    int *first_use; /* for each parameter, the first of these units that uses it, or -1 */
} Placement;

/* Each refuses more ranks on its axis than the model can give work. */
MUST_CHECK bool placement_check_tensor(const Model *model, int64_t ranks, Error *error);
MUST_CHECK bool placement_check_context(const Model *model, MeshShape shape, Error *error);
MUST_CHECK bool placement_check_replicate(MeshShape shape, Error *error);
MUST_CHECK bool placement_check_expert(const Model *model, MeshShape shape, Error *error);
MUST_CHECK bool placement_check_pipeline(const Model *model, int64_t ranks, Error *error);
MUST_CHECK bool placement_check_virtual_stages(const Model *model, MeshShape shape, Error *error);

/* Returns the largest tensor-parallel size that divides `ranks` and that the model allows. */
int64_t placement_max_tp_size(const Model *model, int64_t ranks);

/* Whether a balanced split of this pipeline differs from an even one. */
bool placement_can_balance(const Model *model, MeshShape shape);

/* Returns the units of one virtual stage of the pipeline rank with index `rank`. */
Range placement_stage_units(const Model *model, const Mesh *mesh, int rank, int virtual_stage);

Placement placement_create(Pool *pool, const Model *model, Numerics numerics, Mesh mesh);

static inline const ParameterSpec *placement_spec(const Placement *placement, Parameter parameter)
{
    return &placement->model->parameters[parameter.index];
}

static inline bool placement_holds(const Placement *placement, Parameter parameter)
{
    return placement->first_use[parameter.index] >= 0;
}

/* Returns the leaves that describe this rank's partition of a parameter. For a stack, each expert is a leaf, and the
 * expert axis divides the tensor-parallel rank's. */
Leaves placement_leaves(const Placement *placement, Parameter parameter);

static inline WeightKind placement_weight_kind(const Placement *placement, Parameter parameter)
{
    return placement_spec(placement, parameter)->experts && placement->mesh.expert.size > 1 ? EXPERT_WEIGHTS
                                                                                            : DENSE_WEIGHTS;
}

/* Returns the ranks over which a parameter is sharded. */
static inline Axis placement_shard_axis(const Placement *placement, Parameter parameter)
{
    return placement->mesh.shards[placement_weight_kind(placement, parameter)];
}

/* The shape of this rank's partition. */
Tensor placement_local_shape(const Placement *placement, Parameter parameter, DType dtype);

/* The rows of that partition that this rank updates, and their shape. */
Range placement_shard(const Placement *placement, Parameter parameter);
Tensor placement_shard_shape(const Placement *placement, Parameter parameter, DType dtype);

/* Returns the arena that any one of this rank's units needs for a tensor of `shape_of` for each of its parameters. */
int64_t placement_max_unit_bytes(const Placement *placement, Tensor (*shape_of)(const Placement *, Parameter, DType),
                                 DType dtype);

/* Lists the pipeline ranks that hold a parameter, and returns how many there are. */
int placement_pp_ranks(const Placement *placement, Parameter parameter, int *ranks);

/* Whether this rank's copy of its shard is the one that counts. Copies on other tensor ranks, in HSDP's other groups
 * and on later pipeline stages do not, so that norms, fingerprints and checkpoints count each element once. */
bool placement_owns(const Placement *placement, Parameter parameter);

/* Appends the slices in this rank's shard of a parameter, or of something shaped like it. */
void placement_slices(Pool *pool, const Placement *placement, Parameter parameter, const char *group, Tensor shard,
                      SliceList *slices);

/* Returns the slices of all the weights, given a shard for each parameter. */
SliceList placement_weight_slices(Pool *pool, const Placement *placement, const Tensor *shards);
