/* The angles of rotary position embeddings. */
#pragma once

#include "core/node.h"
#include "kernels/backend.h"

typedef struct {
    int64_t width; /* 0 for a model without them */
    double theta;
} Rotary;

/* Reads a config's `rope_parameters` or `rope_scaling`, which may be NULL. It may set theta; scaling is refused. */
MUST_CHECK bool rotary_read(const Node *node, double *theta, Error *error);

/* Cosines, then sines, for each of `positions`. */
Tensor rotary_table(Backend *backend, Arena *arena, Rotary rotary, int64_t positions);
