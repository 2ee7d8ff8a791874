#include "kernels/usage.h"

static bool is_ragged(Tensor tensor)
{
    return ((uintptr_t)tensor.data | (uintptr_t)(tensor.stride * dtype_size(tensor.dtype))) % 16 != 0;
}

static void product_note(KernelUsage *usage, KernelId kernel, Tensor out, Tensor a, Tensor b)
{
    bool ragged = is_ragged(out) || is_ragged(a) || is_ragged(b);
    usage->unaligned[kernel] |= ragged;
    usage->odd_matmul_widths |= !ragged && (out.columns | a.columns | b.columns) % 8;
}

static void attention_note(KernelUsage *usage, KernelId kernel, const AttentionArgs *args)
{
    AttentionVariant form = {
        .head_dim = args->head_dim,
        .has_bias = args->bias.table.rows > 0,
        .has_dropout = args->dropout.threshold > 0,
        .paged = args->metadata.kv_block_size > 0,
    };
    usage->unaligned[kernel] |= form.head_dim % 8 != 0;
    for (const AttentionVariant *known = usage->attention; known < usage->attention + usage->attention_count; known++)
        if (known->head_dim == form.head_dim && known->has_bias == form.has_bias &&
            known->has_dropout == form.has_dropout && known->paged == form.paged)
            return;
    ASSERT(usage->attention_count < MAX_ATTENTION_VARIANTS);
    usage->attention[usage->attention_count++] = form;
}

void kernel_usage_record(KernelUsage *usage, KernelId kernel, const void *args, Tensor subject)
{
    if (!tensor_numel(subject))
        return;
    usage->launched[kernel] = true;
    usage->unaligned[kernel] |= is_ragged(subject);
    if (kernel == KERNEL_matmul) {
        const MatmulArgs *product = args;
        product_note(usage, kernel, product->out, product->a, product->b);
    } else if (kernel == KERNEL_weight_gradient) {
        const WeightGradientArgs *product = args;
        product_note(usage, kernel, product->accumulator.sums, product->d_out, product->x);
    } else if (kernel == KERNEL_expert_matmul) {
        const GroupedMatmulArgs *product = args;
        product_note(usage, kernel, product->out, product->a, product->expert_weights);
    } else if (kernel == KERNEL_expert_gradient) {
        const GroupedWeightGradientArgs *product = args;
        product_note(usage, kernel, product->accumulator.sums, product->d_out, product->x);
    } else if (kernel == KERNEL_attention_forward) {
        attention_note(usage, kernel, args);
    } else if (kernel == KERNEL_attention_backward) {
        attention_note(usage, kernel, &((const AttentionBackwardArgs *)args)->forward);
    } else if (kernel == KERNEL_swiglu_forward) {
        usage->activations |= 1u << ((const GatedActivationForwardArgs *)args)->activation;
    } else if (kernel == KERNEL_gelu) {
        usage->activations |= 1u << ((const ActivationArgs *)args)->activation;
    }
}

void kernel_usage_include(KernelUsage *usage, KernelId kernel)
{
    usage->launched[kernel] = usage->unaligned[kernel] = true;
}
