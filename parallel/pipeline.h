/* The pipeline axis. Each of its ranks, a stage, runs a range of a model's units and passes a short list of tensors on.
 */
#pragma once

#include "parallel/mesh.h"

enum { MOST_BOUNDARY_TENSORS = 4 };

/* What passes from one unit to the next, or the gradients of that. */
typedef struct {
    int count;
    Tensor tensors[MOST_BOUNDARY_TENSORS];
} Boundary;

typedef enum {
    FORWARD,
    BACKWARD,
} Direction;

/* Blocks are shared out evenly. The units before them go to the first stage, and those after them to the last. */
Range pipeline_units(int64_t units, Range blocks, int stages, int stage);

/* Memory for tensors of these shapes. */
Boundary boundary_take(Arena *arena, const Boundary *shapes);
Boundary boundary_copy(Backend *backend, Arena *arena, const Boundary *from);

/* To the next stage in this direction, and from the one before. */
MUST_CHECK Ticket pipeline_send(const Mesh *mesh, Backend *backend, Direction direction, const Boundary *boundary);
void pipeline_receive(const Mesh *mesh, Backend *backend, Direction direction, const Boundary *boundary);

/* Leaves each of the listed stages, this one among them, with the sum of their integers. `inbox` is as large. */
void pipeline_sum(const Mesh *mesh, Backend *backend, const int *stages, int stage_count, Tensor integers,
                  Tensor inbox);
