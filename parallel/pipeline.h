/* The pipeline axis. A model's units are cut into stages, which are dealt round its ranks, once or in several laps.
 * Each stage passes a short list of tensors on. */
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

/* What there is to cut into stages. */
typedef struct {
    int64_t units;
    const int *blocks; /* among the units */
    int block_count;
    double head; /* what follows the last block counts as so many more */
} Chain;

/* Blocks are shared out as evenly as the head allows, and at least one to each stage. Any other unit goes with the
 * block before it, or with the first. */
Range pipeline_units(Chain chain, int stages, int stage);

/* Memory for tensors of these shapes. */
Boundary boundary_take(Arena *arena, const Boundary *shapes);
Boundary boundary_copy(Backend *backend, Arena *arena, const Boundary *from);

/* Add to an exchange what goes to the next rank in a direction, or comes from the one before. The ranks form a ring. */
void pipeline_send(Exchange *exchange, const Mesh *mesh, Direction direction, const Boundary *boundary);
void pipeline_receive(Exchange *exchange, const Mesh *mesh, Direction direction, const Boundary *boundary);

/* Leaves each of the listed ranks, this one among them, with the sum of their values. `inbox` is as large. */
void pipeline_sum(const Mesh *mesh, Backend *backend, const int *stages, int stage_count, Tensor values, Tensor inbox);
