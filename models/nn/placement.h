/* The part of a model that falls to one rank of a mesh. */
#pragma once

#include "models/nn/model.h"
#include "models/nn/numerics.h"

typedef struct {
    const Model *model;
    Numerics numerics;
    Mesh mesh;
    Leaves leaves;
    Range *virtual_stages; /* the units of each lap */
    int *units;            /* the same, in one ascending list */
    int unit_count;
    int *first_use; /* for each parameter, the first of these units that uses it, or -1 */
} Placement;

/* Each refuses more ranks on its axis than the model can give work. */
MUST_CHECK bool placement_check_tensor(const Model *model, int64_t ranks, Error *error);
MUST_CHECK bool placement_check_context(const Model *model, MeshShape shape, Error *error);
MUST_CHECK bool placement_check_pipeline(const Model *model, int64_t ranks, Error *error);
MUST_CHECK bool placement_check_virtual_stages(const Model *model, MeshShape shape, Error *error);

/* The largest tensor axis that divides `ranks` and that the model can give work. */
int64_t placement_max_tp_size(const Model *model, int64_t ranks);

/* Whether a balanced split of this pipeline differs from an even one. */
bool placement_can_balance(const Model *model, MeshShape shape);

/* Those of the pipeline rank at `rank`, in one lap. */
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

/* What this rank computes with, and the rows of that which it looks after among its replicas. */
Tensor placement_local_shape(const Placement *placement, Parameter parameter, DType dtype);
Tensor placement_padded_shape(const Placement *placement, Parameter parameter, DType dtype);
Range placement_shard(const Placement *placement, Parameter parameter);
Tensor placement_shard_shape(const Placement *placement, Parameter parameter, DType dtype);

/* The arena that suffices for any one of this rank's units to have a tensor of this shape for each parameter. */
int64_t placement_max_unit_bytes(const Placement *placement, Tensor (*shape_of)(const Placement *, Parameter, DType),
                                 DType dtype);

/* Lists the pipeline ranks that hold a parameter, and gives their count. */
int placement_pp_ranks(const Placement *placement, Parameter parameter, int *stages);

/* Whether this rank speaks for its shard. Copies on other tensor ranks and later pipeline stages stay silent, so that
 * norms, fingerprints and checkpoints count each element once. */
bool placement_owns(const Placement *placement, Parameter parameter);

/* Appends the slices in this rank's shard of a parameter, or of something shaped like it. */
void placement_slices(Pool *pool, const Placement *placement, Parameter parameter, const char *group, Tensor shard,
                      SliceList *slices);

/* The slices of the weights, from a shard for each parameter. */
SliceList placement_weight_slices(Pool *pool, const Placement *placement, const Tensor *shards);
