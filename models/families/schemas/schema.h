/* A family's schema file says how transformers stores its tensors, and serves for reading and for writing. Only
 * `tensors` is required.
 *
 *   prefix:   what a file saved from the model without its head leaves off the names
 *   tensors:  by transformers' name, in which each * stands for one word between dots:
 *     ours:        our tensors, with the same words, that lie in it one after another (default: the one of that name)
 *     transposed:  a matrix is stored as [inputs, outputs]
 *     tied_to:     the tensor of which it is a copy, in a model that lacks it
 *     pieces:      the tensors that files hold in its place, which share its rows evenly. A stack has them once for
 *                  each expert, whose number is their last word. They are what is written, but either form is read.
 *   renamed:  pieces of other names that files may use, each replaced in turn by the piece that `tensors` has
 *   ignored:  buffers that transformers computes again, and what the model does without */
#pragma once

#include "core/io/file.h"
#include "models/nn/model.h"

/* One tensor of a Hugging Face checkpoint. Its rows and columns are counted as we hold them, before any transposing. */
typedef struct {
    const char *name;
    StringList tied_names; /* tied tensors that may be stored beside it or in its place */
    bool transposed;
    ParameterPart parts[MAX_FUSED_PARTS];
    int64_t rows, columns; /* a vector has no columns */

    /* A piece holds some rows of its one part, such as one expert's gate. These are 0 for any other tensor. */
    int piece_count;   /* that part's pieces, which follow one another in the schema */
    int64_t first_row; /* within that part */
    int64_t experts;   /* how many that part stacks */

    const int64_t *shape; /* its parameter's `stored_shape` if that has one; else NULL */
} HfTensor;

typedef struct {
    HfTensor *tensors;
    int count;
    const char *prefix;
    const Node *rules, *ignored, *renamed;
    json_t *by_name, *by_part; /* indices of tensors; for a part in pieces, that of the first */
} Schema;

/* Applies a model's schema to it, and lists its Hugging Face tensors in the order of its parameters. */
Schema schema_bind(Pool *pool, const Model *model);

/* Returns the index of the tensor with this name, which may lack the prefix, or -1. */
int schema_find(const Schema *schema, const char *name);

/* Returns the tensors that hold one of our parts: one, or all of its pieces. */
Range schema_tensors_of_part(const Schema *schema, const char *part);

/* Returns the name without the prefix. */
const char *schema_bare_name(const Schema *schema, const char *name);

/* Applies the `renamed` rules, which turn any known spelling of a name into the one that `tensors` has. */
const char *schema_canonical_name(Pool *pool, const Schema *schema, const char *name);

bool schema_ignores(const Schema *schema, const char *name);
