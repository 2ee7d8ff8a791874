#include "kernels/usage.h"

static bool is_ragged(Tensor tensor)
{
    return ((uintptr_t)tensor.data | (uintptr_t)(tensor.stride * dtype_size(tensor.dtype))) % 16 != 0;
}

static void product_note(Usage *usage, KernelId kernel, Tensor out, Tensor a, Tensor b)
{
    bool ragged = is_ragged(out) || is_ragged(a) || is_ragged(b);
    usage->ragged[kernel] |= ragged;
    usage->odd_products |= !ragged && (out.columns | a.columns | b.columns) % 8;
}

static void attention_note(Usage *usage, KernelId kernel, const AttentionArgs *args)
{
    AttentionForm form = {
        .head_size = args->head_size,
        .biased = args->bias.table.rows > 0,
        .drops = args->dropout.threshold > 0,
        .paged = args->keys.page_rows > 0,
    };
    usage->ragged[kernel] |= form.head_size % 8 != 0;
    for (const AttentionForm *known = usage->attention; known < usage->attention + usage->attention_count; known++)
        if (known->head_size == form.head_size && known->biased == form.biased && known->drops == form.drops &&
            known->paged == form.paged)
            return;
    ASSERT(usage->attention_count < MOST_ATTENTION_FORMS);
    usage->attention[usage->attention_count++] = form;
}

void usage_note(Usage *usage, KernelId kernel, const void *args, Tensor subject)
{
    if (!tensor_count(subject))
        return;
    usage->launched[kernel] = true;
    usage->ragged[kernel] |= is_ragged(subject);
    if (kernel == KERNEL_matmul) {
        const MatmulArgs *product = args;
        product_note(usage, kernel, product->out, product->a, product->b);
    } else if (kernel == KERNEL_weight_gradient) {
        const WeightGradientArgs *product = args;
        product_note(usage, kernel, product->sink.sums, product->d_out, product->x);
    } else if (kernel == KERNEL_expert_matmul) {
        const ExpertMatmulArgs *product = args;
        product_note(usage, kernel, product->out, product->a, product->stack);
    } else if (kernel == KERNEL_expert_gradient) {
        const ExpertGradientArgs *product = args;
        product_note(usage, kernel, product->sink.sums, product->d_out, product->x);
    } else if (kernel == KERNEL_attention_forward) {
        attention_note(usage, kernel, args);
    } else if (kernel == KERNEL_attention_backward) {
        attention_note(usage, kernel, &((const AttentionBackwardArgs *)args)->forward);
    } else if (kernel == KERNEL_swiglu_forward) {
        usage->activations |= 1u << ((const SwigluForwardArgs *)args)->activation;
    } else if (kernel == KERNEL_gelu) {
        usage->activations |= 1u << ((const GeluArgs *)args)->activation;
    }
}

void usage_include(Usage *usage, KernelId kernel)
{
    usage->launched[kernel] = usage->ragged[kernel] = true;
}
