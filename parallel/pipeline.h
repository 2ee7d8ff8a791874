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

/* A stage's sends. Neighbours send to each other at the same moment, which would deadlock on a link, so each send is
 * held back and goes in one exchange with the receive that follows it. A zeroed relay is idle. */
typedef struct {
    Exchange *held;
    Ticket sent;
} Relay;

/* To the next stage in this direction. The tensors may be overwritten after the next send, or a receive of any. */
void pipeline_send(Relay *relay, const Mesh *mesh, Backend *backend, Direction direction, const Boundary *boundary);

/* From the stage before. It starts every pass over this stage's units, with an empty boundary if nothing is to come. */
void pipeline_receive(Relay *relay, const Mesh *mesh, Backend *backend, Direction direction, const Boundary *boundary);

/* Ends all sends. */
void pipeline_flush(Relay *relay);

/* Leaves each of the listed stages, this one among them, with the sum of their values. `inbox` is as large. */
void pipeline_sum(const Mesh *mesh, Backend *backend, const int *stages, int stage_count, Tensor values, Tensor inbox);
