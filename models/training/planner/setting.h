/* What the planner is given, and what it chooses among. */
#pragma once

#include "models/training/executor.h"
#include "models/training/planner/hardware.h"
#include "models/training/recipe.h"

/* The same on every rank, but for the back end. */
typedef struct {
    int ranks;
    int64_t memory; /* of each rank */
    bool uses_mpi;
    Hardware hardware;
    Backend backend; /* a tracing one */
} Resources;

/* One stage of a curriculum, to be laid out. */
typedef struct {
    const Recipe *recipe;
    const Stage *stage;
    const Model *model;
    Numerics numerics;
    const Resources *resources;
} Setting;

/* With nothing left to `auto`. */
typedef struct {
    Parallel parallel;
    Workload workload;
} Arrangement;
