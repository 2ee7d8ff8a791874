/* Which kernels a run launches, and in what forms. A trace collects it, so that the check at the start can try those.
 */
#pragma once

#include "kernels/ops.h"

#define KERNEL_ID(name, Args, version, subject) KERNEL_##name,
typedef enum { KERNEL_LIST(KERNEL_ID) KERNEL_COUNT } KernelId;
#undef KERNEL_ID

/* What picks an attention kernel. */
typedef struct {
    int64_t head_dim;
    bool has_bias, has_dropout, paged;
} AttentionVariant;

enum { MAX_ATTENTION_VARIANTS = 8 };

typedef struct {
    bool launched[KERNEL_COUNT];
    bool unaligned[KERNEL_COUNT]; /* some launch had rows that do not start on 16 bytes */
    bool odd_matmul_widths;       /* of rows that do, but whose length is no multiple of 8, as with an odd vocabulary */
    uint32_t activations;         /* a bit for each Activation */
    uint32_t panel_types;         /* a bit for each DType of weights in panels */
    AttentionVariant attention[MAX_ATTENTION_VARIANTS];
    int attention_count;
} KernelUsage;

/* `args` are the kernel's own. */
void kernel_usage_record(KernelUsage *usage, KernelId kernel, const void *args, Tensor subject);

/* For a kernel that no trace launches, and whose tensors may lie anyhow. */
void kernel_usage_include(KernelUsage *usage, KernelId kernel);
