/* The pipeline axis. A model's units are cut into stages, which are dealt round its ranks, once or in several laps.
 * Each stage passes a short list of tensors on. */
#pragma once

#include "parallel/mesh.h"

enum { MAX_HIDDEN_STATE_TENSORS = 4 };

/* What passes from one unit to the next, or the gradients of that. */
typedef struct {
    int count;
    Tensor tensors[MAX_HIDDEN_STATE_TENSORS];
} HiddenStates;

typedef enum {
    FORWARD,
    BACKWARD,
} Direction;

/* What there is to cut into stages. */
typedef struct {
    int64_t unit_count;
    const int *layer_units; /* among the units */
    int layer_count;
    double head_cost; /* what follows the last block counts as so many more */
} PipelineModel;

/* Blocks are shared out as evenly as the head allows, and at least one to each stage. Any other unit goes with the
 * block before it, or with the first. */
Range pp_stage_units(PipelineModel chain, int stages, int stage);

/* Memory for tensors of these shapes. */
HiddenStates hidden_states_alloc(Arena *arena, const HiddenStates *shapes);
HiddenStates hidden_states_clone(Backend *backend, Arena *arena, const HiddenStates *from);

/* Add to an exchange what goes to the next rank in a direction, or comes from the one before. The ranks form a ring. */
void pp_send(Exchange *exchange, const Mesh *mesh, Direction direction, const HiddenStates *boundary);
void pp_receive(Exchange *exchange, const Mesh *mesh, Direction direction, const HiddenStates *boundary);

/* Leaves each of the listed ranks, this one among them, with the sum of their values. `inbox` is as large. */
void pp_all_reduce(const Mesh *mesh, Backend *backend, const int *stages, int stage_count, Tensor values, Tensor inbox);
