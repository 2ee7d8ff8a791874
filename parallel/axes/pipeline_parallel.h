/* Pipeline parallelism. A model's units are divided into pipeline stages, which are dealt round the ranks: one stage to
 * each rank, or several virtual stages. Each stage sends its hidden states to the next, and their gradients back. */
#pragma once

#include "parallel/collectives.h"

enum { MAX_HIDDEN_STATE_TENSORS = 4 };

/* The tensors that pass from one unit to the next, or their gradients. The first is usually [tokens, hidden_size]. */
typedef struct {
    int count;
    Tensor tensors[MAX_HIDDEN_STATE_TENSORS];
} HiddenStates;

typedef enum {
    FORWARD,
    BACKWARD,
} Direction;

/* What the division into stages needs to know of a model. */
typedef struct {
    int64_t unit_count;
    const int *layer_units; /* [layer_count]: the index of each layer among the units */
    int layer_count;
    double head_cost; /* the units after the last layer cost as much as this many layers */
} PipelineModel;

/* Returns the units of one stage. The layers are divided as evenly as the head's cost allows, and each stage gets at
 * least one. Any other unit goes with the layer before it, or with the first layer. */
Range pp_stage_units(PipelineModel model, int stage_count, int stage);

/* Allocates tensors of these shapes. */
HiddenStates hidden_states_alloc(Arena *arena, const HiddenStates *shapes);

/* Returns a copy in `arena`. */
HiddenStates hidden_states_clone(Backend *backend, Arena *arena, const HiddenStates *from);

/* These add to an exchange a send to the next rank in `direction`, or a receive from the previous one. The ranks form
 * a ring, since a virtual stage on the last rank is followed by one on the first. */
void pp_send(Exchange *exchange, const Mesh *mesh, Direction direction, const HiddenStates *states);
void pp_receive(Exchange *exchange, const Mesh *mesh, Direction direction, const HiddenStates *states);

/* Sums `values` in place over the listed pipeline ranks, which include this one, as the gradient of a tied embedding
 * needs. `receive_buffer` has the shape of `values`. */
void pp_all_reduce(const Mesh *mesh, Backend *backend, const int *ranks, int rank_count, Tensor values,
                   Tensor receive_buffer);
