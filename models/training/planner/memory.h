/* The memory that an arrangement needs, from a trace of the real code on shapes alone. */
#pragma once

#include "models/training/planner/input.h"

/* Of one rank, on its device. With a GPU the data stays on the host, and is not counted. */
typedef struct {
    TrainStateBytes state;
    int64_t activations;
    int64_t data;    /* tokens and the batch */
    int64_t process; /* code, libraries and threads */
} TrainMemory;

int64_t train_memory_total(const TrainMemory *memory);

/* Of the neediest of the ranks at one place in the pipeline. It may stop at the first that needs more than `enough`. */
TrainMemory train_memory_measure(const PlannerInput *setting, const TrainLayout *arrangement, int pipeline_index,
                                 int64_t enough);
