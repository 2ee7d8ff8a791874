/* A family's schema file says how transformers stores its tensors, and serves for reading and for writing.
 *
 *   prefix:   what a file saved from the model without its head leaves off the names
 *   tensors:  by upstream name, in which each * stands for one word between dots:
 *     ours:        our tensors, with the same words, that lie in it one after another (default: the one of that name)
 *     transposed:  a matrix is stored as [inputs, outputs]
 *     tied_to:     the tensor of which it is a copy, in a model that lacks it
 *   ignored:  buffers that transformers computes again */
#pragma once

#include "core/file.h"
#include "models/nn/model.h"

/* One of transformers' tensors. Its rows and columns are as we hold them. */
typedef struct {
    const char *name;
    const char *copy; /* the name of a tied tensor that may be stored beside it or in its place, or NULL */
    bool transposed;
    Part parts[MOST_PARTS];
    int64_t rows, columns; /* a vector has no columns */
} Upstream;

typedef struct {
    Upstream *tensors;
    int count;
    const char *prefix;
    const Node *ignored;
} Schema;

/* The tensors of this model, in the order of its parameters. */
Schema schema_bind(Pool *pool, const Model *model);

/* The name without the prefix. */
const char *schema_bare_name(const Schema *schema, const char *name);

bool schema_ignores(const Schema *schema, const char *name);
