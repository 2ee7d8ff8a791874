/* What each unit asks of a rank for one micro-batch, counted in a trace of the real code. */
#pragma once

#include "models/training/planner/setting.h"

typedef struct {
    double flops;
    Traced kernels;
    Traffic tensor, context;
} Effort;

typedef struct {
    Effort forward, backward;
    double weights, learning; /* elements: those that it reads, and those of them that take a gradient */
    double result_bytes;
} UnitEffort;

/* All that the effort depends on. */
typedef struct {
    int64_t tensor, context, sequences, chunk_logits;
} Slicing;

/* Remembers the traces of one setting. */
typedef struct {
    Pool *pool;
    const Setting *setting;
    struct EffortTrace *traces;
    int count;
} Efforts;

/* For each unit, on the busiest rank. */
const UnitEffort *efforts_of(Efforts *efforts, Slicing slicing);
