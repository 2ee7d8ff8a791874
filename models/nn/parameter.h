/* How a family describes a parameter, and which partition of it each tensor-parallel rank holds. */
#pragma once

#include "parallel/checkpoint/shard_file.h"

/* A handle. Families and the tape never hold a pointer to weights, which may move between uses. */
typedef struct {
    int index;
} Parameter;

/* How tensor parallelism partitions a matrix, in Megatron's terms. Matrices are stored as PyTorch stores them,
 * [outputs, inputs], so a column-parallel one is divided along its stored rows. */
typedef enum {
    REPLICATED,
    COLUMN_PARALLEL, /* each rank computes some of the outputs; for an embedding, it holds some of the vocabulary */
    ROW_PARALLEL,    /* each rank reads some of the inputs, and an all-reduce adds the partial outputs */
} ParallelStyle;

/* One tensor as files know it. Matrices that share an input, such as Q, K and V, are fused into one parameter, one
 * below another. Each part keeps its own name and indices in files, fingerprints and initialisation. */
typedef struct {
    const char *name;
    int64_t rows;
} ParameterPart;

typedef struct {
    ParameterPart parts[MAX_FUSED_PARTS]; /* the unused ones have no name */
    int64_t columns;                      /* 0 for a vector, which is stored as one column */
    ParallelStyle parallel_style;

    float init_mean, init_std; /* the normal distribution that it starts from */
    float first_part_init_std; /* 0 unless the first part differs from the others */

    bool frozen;
    bool in_base;        /* it is frozen, and LoRA reads it from `model.from`, so it is no part of the train state */
    bool is_vocab_table; /* it has a row for each token, as an embedding and an LM head do */
    bool keep_row_major; /* inference does not pack this matrix into panels */
    bool reads_encoder_rows; /* though its unit is in the decoder, as cross-attention's K and V do */
    bool keep_f32;           /* even in mixed precision; only for a frozen parameter */

    DType base_dtype; /* in which the base's files hold it, if it is `in_base`; only training sets this */

    /* If not 0, this many attention heads apply the same replicated weight. Each tensor-parallel rank then has only its
     * own heads' part of the gradient. */
    int64_t shared_by_heads;
    /* If not 0, the one part stacks this many experts' matrices, and COLUMN_PARALLEL gives each rank whole experts. */
    int64_t experts;
    /* The shape of an unfused matrix that transformers keeps in three or four dimensions, with the same element order.
     */
    int64_t stored_shape[4];

    int use_count; /* in one forward pass; the model counts them */
} ParameterSpec;

/* The leaves of a rank that holds every parameter whole. */
extern const Leaves unpartitioned_leaves;

/* Counts the parts in use, in an array of MAX_FUSED_PARTS. */
int parameter_part_count(const ParameterPart *parts);

int64_t parameter_element_count(const ParameterSpec *spec);

/* The experts that the owner of `leaves` holds, which may be none. */
static inline Range parameter_local_experts(const ParameterSpec *spec, Leaves leaves)
{
    return leaves_range(leaves, spec->experts);
}

/* The rows of one expert's matrix. */
static inline int64_t parameter_expert_rows(const ParameterSpec *spec)
{
    return spec->parts[0].rows / spec->experts;
}

/* The stored rows and columns, as the owner of `leaves` partitions them. */
PartitionedAxis parameter_row_axis(const ParameterSpec *spec, Leaves leaves);
PartitionedAxis parameter_column_axis(const ParameterSpec *spec, Leaves leaves);

/* The shape of the partition that the owner of `leaves` holds. */
Tensor parameter_local_shape(const ParameterSpec *spec, Leaves leaves, DType dtype);

/* Appends a slice, named "GROUP/PART", for each part that has rows in `values`. Those are the rows of the local
 * partition from `first_row` on. */
void parameter_slices(Pool *pool, const ParameterSpec *spec, Leaves leaves, const char *group, Tensor values,
                      int64_t first_row, SliceList *slices);

/* The index of the part that holds the element at `offset` in the local partition. */
int parameter_part_at(const ParameterSpec *spec, Leaves leaves, int64_t offset);
