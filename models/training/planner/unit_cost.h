/* What each unit asks of a rank for one micro-batch, counted in a trace of the real code. */
#pragma once

#include "models/training/planner/input.h"

typedef struct {
    double flops;
    TracedWork kernels;
    Traffic tensor, context;
} PassCost;

typedef struct {
    PassCost forward, backward;
    double weight_count, trainable_count; /* elements: those that it reads, and those of them that take a gradient */
    double output_bytes;
} UnitCost;

/* All that the effort depends on. */
typedef struct {
    int64_t tensor, context, sequences, chunk_logits;
} TraceShape;

/* Remembers the traces of one setting. */
typedef struct {
    Pool *pool;
    const PlannerInput *input;
    struct UnitCostTrace *traces;
    int count;
} UnitCostCache;

/* For each unit, on the busiest rank. */
const UnitCost *unit_costs_get(UnitCostCache *efforts, TraceShape slicing);
