/* The FLOPs, kernel launches and communication of each unit for one micro-batch, counted in a trace of the real code.
 * They are the cost model's input. */
#pragma once

#include "models/training/planner/input.h"

/* One forward or backward pass through a unit. */
typedef struct {
    double flops;
    TracedWork kernels;
    Traffic tensor, context;
} PassCost;

typedef struct {
    PassCost forward, backward;
    double weight_count;    /* the elements of weights that this rank reads */
    double trainable_count; /* those of them that are not frozen */
    double output_bytes;
} UnitCost;

/* All of a layout that the units' costs depend on. */
typedef struct {
    int64_t tensor, context; /* the degrees of parallelism */
    int64_t sequences;       /* in the micro-batch */
    int64_t chunk_logits;
} TraceShape;

/* Many layouts share a TraceShape, so the traces are kept. Set `pool` and `input`, and zero the rest. */
typedef struct {
    Pool *pool;
    const PlannerInput *input;
    struct UnitCostTrace *traces;
    int count;
} UnitCostCache;

/* Returns the cost of each unit on the busiest tensor-parallel rank. */
const UnitCost *unit_costs_get(UnitCostCache *cache, TraceShape shape);
