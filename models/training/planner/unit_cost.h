/* The FLOPs, kernel launches, communication and memory of each unit for one micro-batch, counted in a trace of the real
 * code. They are the input of the cost model and of the memory floor, and are the same on every rank. */
#pragma once

#include "models/training/planner/input.h"

/* One forward or backward pass through a unit. */
typedef struct {
    double matmul_flops, attention_flops;
    TracedWork kernels;
    Traffic tensor, context, expert;
} PassCost;

typedef struct {
    double bytes;      /* in the types in which they are held */
    double base_bytes; /* the part of those in LoRA's base */
    double trainable;  /* elements */
} WeightCounts;

typedef struct {
    PassCost forward, recompute, backward;
    PassCost scoring; /* a forward pass that gives log-probabilities; only in a stage that has such passes */
    WeightCounts read[WEIGHT_KIND_COUNT];   /* of this rank's partitions of the unit's weights */
    WeightCounts stored[WEIGHT_KIND_COUNT]; /* the same, with a tied weight divided among its uses */
    double output_bytes;
    double kept_bytes;    /* what stays from the forward pass until the backward pass */
    double scratch_bytes; /* the most that either needs besides */
} UnitCost;

/* All of a layout that the units' costs depend on. It has no padding, so that memcmp can compare it. */
typedef struct {
    int64_t tensor, context, expert; /* the degrees of parallelism */
    int64_t sequences;               /* in the micro-batch */
    int64_t chunk_logits;
    Toggle sequence;
    ActivationCheckpointMode activation_checkpointing;
} TraceShape;

/* Fills in the cost of each of these units on the busiest rank. */
void units_trace(const PlannerInput *input, TraceShape shape, const int *units, int count, UnitCost *costs);
