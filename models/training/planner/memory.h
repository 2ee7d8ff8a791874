/* The memory that a layout needs, measured by tracing the real code on shapes alone. */
#pragma once

#include "models/training/planner/input.h"

/* What one rank needs on its device. With a GPU the data stays on the host, and is not counted. */
typedef struct {
    TrainStateBytes state;
    int64_t activations;
    int64_t generation; /* the generators' KV cache and activations, as far as they exceed those of training */
    int64_t data;       /* the tokens and the batch */
    int64_t process;    /* code, libraries and threads */
} TrainMemory;

int64_t train_memory_total(const TrainMemory *memory);

/* Returns the memory of a layout's generators. They take turns in one workspace. */
GeneratorSize train_memory_generators(const Placement *placement, const Backend *backend, const TrainLayout *layout);

/* Returns what this rank needs whatever the layout. */
int64_t train_memory_fixed_bytes(const PlannerInput *input);

/* Returns what NCCL takes on some rank, in every layout of a mesh. */
int64_t train_memory_communicator_floor(const PlannerInput *input, MeshShape mesh);

/* Returns the most that any rank at this index on the pipeline axis needs. It may return as soon as it has found one
 * that needs more than `limit`. */
TrainMemory train_memory_measure(const PlannerInput *input, const TrainLayout *layout, int pipeline_index,
                                 int64_t limit);
