/* The context axis. Its ranks take different positions of the same sequences, in whole blocks, so that each block's
 * gradient chain stays on one rank. Around attention they trade positions for heads, as in DeepSpeed-Ulysses (Jacobs
 * and others), so that each head's attention stays on one rank too. A trade only copies, and so changes no bit. */
#pragma once

#include "parallel/mesh.h"

/* Of a sequence of `length`, for the rank at `index`. The last ranks may get none. */
Range cp_positions(Axis context, int index, int64_t length);

/* The share of a tensor rank's leaves whose heads the rank at `index` attends with. It may be empty. */
Leaves cp_leaves(Axis context, int index, Leaves leaves);

/* The same activations, divided in two ways. */
typedef struct {
    Tensor by_position; /* this rank's positions of each sequence, with all of `columns` */
    Tensor by_head;     /* whole sequences, with this rank's leaves of `columns`; dense */
    PartitionedAxis columns;
} CpAllToAll;

/* Each fills the one from the other. What they take from `arena` is given back. */
void cp_all_to_all_to_heads(const Mesh *mesh, Backend *backend, Arena *arena, const CpAllToAll *trade);
void cp_all_to_all_to_positions(const Mesh *mesh, Backend *backend, Arena *arena, const CpAllToAll *trade);
