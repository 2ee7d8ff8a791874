/* What the planner is given, and what it chooses among. */
#pragma once

#include "models/training/config/recipe.h"
#include "models/training/planner/hardware.h"
#include "models/training/step/executor.h"

/* The same on every rank, but for the back end. */
typedef struct {
    int world_size;
    int64_t memory; /* of each rank */
    bool uses_mpi;
    HardwareProfile hardware;
    Backend backend; /* a tracing one */
} TrainResources;

/* One stage of a curriculum, to be laid out. */
typedef struct {
    const Recipe *recipe;
    const CurriculumStage *stage;
    const Model *model;
    Numerics numerics;
    const TrainResources *resources;
} PlannerInput;

/* With nothing left to `auto`. */
typedef struct {
    ParallelConfig parallel;
    ExecutorConfig executor;
} TrainLayout;
