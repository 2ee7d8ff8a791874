/* Which kernels a run launches, and in which variants. A trace records this, so that the startup check of a GPU can
 * test just those. */
#pragma once

#include "kernels/ops.h"

/* These properties select the code path of attention. */
typedef struct {
    int64_t head_dim;
    bool has_bias, has_dropout, paged;
    bool in_halves; /* the backward pass gives the queries and the keys their gradients in separate launches */
} AttentionVariant;

enum { MAX_ATTENTION_VARIANTS = 8 };

typedef struct {
    bool launched[KERNEL_COUNT];
    bool unaligned[KERNEL_COUNT]; /* some launch had rows that do not start on 16 bytes */
    bool odd_matmul_widths;       /* a matmul had aligned rows whose length is no multiple of 8 */
    uint32_t activations;         /* a bit for each Activation */
    uint32_t panel_types;         /* a bit for each DType of weights in panels */
    bool panel_input_gradients;   /* a backward pass reads those weights too */
    AttentionVariant attention[MAX_ATTENTION_VARIANTS];
    int attention_count;
} KernelUsage;

/* Records one launch. `args` points to that kernel's own type of arguments. */
void kernel_usage_record(KernelUsage *usage, KernelId kernel, const void *args, Tensor subject);

/* Records a kernel that no trace launches, and whose tensors may have any alignment. */
void kernel_usage_include(KernelUsage *usage, KernelId kernel);
