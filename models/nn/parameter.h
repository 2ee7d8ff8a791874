/* What a family says about a parameter, and which part of it follows for each tensor rank. */
#pragma once

#include "parallel/checkpoint/shard_file.h"

/* A handle. Families and the tape never hold a pointer to weights. */
typedef struct {
    int index;
} Parameter;

/* The axis that tensor parallelism cuts, for a matrix stored as [outputs, inputs]. */
typedef enum {
    REPLICATED,
    COLUMN_PARALLEL,
    ROW_PARALLEL,
} ParallelStyle;

/* A logical tensor. Those that share an input are fused into one parameter, row after row, but keep their own names
 * and indices in files, fingerprints and initialisation. */
typedef struct {
    const char *name;
    int64_t rows;
} ParameterPart;

typedef struct {
    ParameterPart parts[MAX_FUSED_PARTS];
    int64_t columns; /* 0 for a vector, which is stored as one column */
    ParallelStyle parallel_style;
    float init_mean, init_std; /* of the normal distribution that it starts from */
    float first_part_init_std; /* of its first part, if that differs */
    bool frozen;
    bool keep_row_major; /* no product reads this matrix, so inference keeps it as it does a vector */
    int64_t
        shared_by_heads; /* if not 0, so many heads apply it, and each tensor rank has only its own heads' gradient */
    int64_t experts; /* if not 0, its one part stacks so many matrices, and COLUMN_PARALLEL cuts only between them */
    bool keep_f32;   /* even where other weights are narrowed; only for a frozen one */
    int use_count;   /* in one forward pass; the model counts them */

    /* For a whole matrix that transformers keeps in three or four dimensions: those, with the elements in one order. */
    int64_t stored_shape[4];
} ParameterSpec;

/* Of an owner who holds every parameter whole. */
extern const Leaves unpartitioned_leaves;

/* Those in use, of MAX_FUSED_PARTS. */
int parameter_part_count(const ParameterPart *parts);

int64_t parameter_element_count(const ParameterSpec *spec);

/* The experts that the owner of `leaves` holds. A leaf may have none. */
static inline Range parameter_local_experts(const ParameterSpec *spec, Leaves leaves)
{
    return leaves_range(leaves, spec->experts);
}

/* Of one expert's matrix. */
static inline int64_t parameter_expert_rows(const ParameterSpec *spec)
{
    return spec->parts[0].rows / spec->experts;
}

PartitionedAxis parameter_row_axis(const ParameterSpec *spec, Leaves leaves);
PartitionedAxis parameter_column_axis(const ParameterSpec *spec, Leaves leaves);

/* Of what the owner of `leaves` holds. */
Tensor parameter_local_shape(const ParameterSpec *spec, Leaves leaves, DType dtype);

/* Appends the logical tensors' slices that lie in `values`, which are the held rows from `first_row` on. Each is named
 * "group/tensor". */
void parameter_slices(Pool *pool, const ParameterSpec *spec, Leaves leaves, const char *group, Tensor values,
                      int64_t first_row, SliceList *slices);

/* The part that an element of the held tensor belongs to. */
int parameter_part_at(const ParameterSpec *spec, Leaves leaves, int64_t offset);
