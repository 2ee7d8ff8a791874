/* The two ways in which data-parallel ranks keep weights in training. Each allocates device memory from `arena`, and
 * leaves it unfilled. LoRA's base lies in them too, in its stored type. */
#pragma once

#include "models/weights/stores/panel_store.h"

/* The dtype, shape and layout in which a store holds this rank's whole partition of a parameter. */
static inline Tensor training_store_shape(const Placement *placement, Parameter parameter)
{
    const ParameterSpec *spec = placement_spec(placement, parameter);
    return spec->in_base ? panel_store_shape(placement, parameter, spec->base_dtype)
                         : placement_local_shape(placement, parameter, placement->numerics.weight);
}

/* ZeRO-1: every rank keeps all of its weights resident, and updates only its own shard of them. The other ranks' shards
 * are all-gathered while the next step begins. The base is not sharded, and never travels. */
TrainableWeights *zero1_store_create(Pool *pool, const Placement *placement, Backend *backend, Arena *arena);

/* FSDP (ZeRO-3): a rank keeps only its own shards. Two units at a time are all-gathered into `buffer_arena`: one in
 * use, and one prefetched. */
TrainableWeights *fsdp_store_create(Pool *pool, const Placement *placement, Backend *backend, Arena *arena,
                                    Arena *buffer_arena);
