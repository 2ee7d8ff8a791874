/* The memory that an arrangement needs, from a trace of the real code on shapes alone. */
#pragma once

#include "models/training/planner/setting.h"

/* Of one rank, on its device. With a GPU the data stays on the host, and is not counted. */
typedef struct {
    StateBytes state;
    int64_t activations;
    int64_t data;    /* tokens and the batch */
    int64_t process; /* code, libraries and threads */
} MemoryPlan;

int64_t memory_plan_total(const MemoryPlan *memory);

/* Of the neediest of the ranks at one place in the pipeline. It may stop at the first that needs more than `enough`. */
MemoryPlan memory_measure(const Setting *setting, const Arrangement *arrangement, int pipeline_index, int64_t enough);
