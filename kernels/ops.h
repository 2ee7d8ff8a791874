/* The list of kernels that every backend provides. The headers in ops/ have their arguments, and reference/ defines
 * every result to the bit. A kernel lies in the file of the same name in ops/, reference/, cpu/, cuda/ and
 * check/cases/.
 *
 * Arguments hold no host pointers, so a backend may copy them and run the kernel later. An optional tensor is absent
 * if its data is NULL. Tensors are fp32 unless their comment names another type.
 *
 * A backend with fast numerics (mixed precision) also takes activations and weights in bf16, and gradients in fp32. It
 * then computes in fp32 in an order of its own, and agrees with the reference within the rounding of its types. */
#pragma once

#include "kernels/ops/activation.h"
#include "kernels/ops/attention.h"
#include "kernels/ops/elementwise.h"
#include "kernels/ops/embedding.h"
#include "kernels/ops/loss.h"
#include "kernels/ops/matmul.h"
#include "kernels/ops/moe.h"
#include "kernels/ops/norm.h"
#include "kernels/ops/optimizer.h"
#include "kernels/ops/proof.h"
#include "kernels/ops/rope.h"
#include "kernels/ops/sampling.h"

/* The columns are:
 *   name           the C name, as in kernel_matmul() and reference_matmul()
 *   Args           the type of the arguments
 *   subject        the argument whose size measures the work; the kernel is not launched if it is empty
 *   operator_name  the name in checkpoints, locks and the output of minx-audit, which must never change
 *   version        the operator version, which goes up whenever the kernel's bits change
 *   file           the file that defines the kernel in each backend's folder, without its extension */
#define KERNEL_LIST(X)                                                                               \
    X(copy, CopyArgs, from, "copy", 1, "elementwise")                                                \
    X(clear, ClearArgs, tensor, "clear", 1, "elementwise")                                           \
    X(add, AddArgs, out, "add", 1, "elementwise")                                                    \
    X(tree_reduce, TreeReduceArgs, out, "tree_reduce", 1, "elementwise")                             \
    X(matmul, MatmulArgs, out, "matmul", 1, "matmul")                                                \
    X(weight_gradient, WeightGradientArgs, x, "weight_gradient", 1, "matmul")                        \
    X(embedding_forward, EmbeddingForwardArgs, out, "embed_forward", 1, "embedding")                 \
    X(embedding_backward, EmbeddingBackwardArgs, d_out, "embed_backward", 1, "embedding")            \
    X(row_dots, RowDotsArgs, a, "group_dots", 1, "norm")                                             \
    X(norm_forward, NormForwardArgs, x, "rms_norm_forward", 1, "norm")                               \
    X(norm_backward, NormBackwardArgs, x, "rms_norm_backward", 1, "norm")                            \
    X(bias_or_scale, BiasOrScaleArgs, x, "bias_forward", 1, "norm")                                  \
    X(bias_backward, BiasBackwardArgs, d_out, "bias_backward", 1, "norm")                            \
    X(dropout, DropoutArgs, x, "dropout", 1, "elementwise")                                          \
    X(rope, RopeArgs, x, "rotary", 1, "rope")                                                        \
    X(attention_forward, AttentionArgs, out, "attention_forward", 1, "attention")                    \
    X(attention_backward, AttentionBackwardArgs, d_out, "attention_backward", 1, "attention")        \
    X(gated_activation_forward, GatedActivationForwardArgs, x, "swiglu_forward", 1, "activation")    \
    X(gated_activation_backward, GatedActivationBackwardArgs, x, "swiglu_backward", 1, "activation") \
    X(activation, ActivationArgs, x, "gelu", 1, "activation")                                        \
    X(router_forward, RouterForwardArgs, logits, "route_forward", 1, "moe")                          \
    X(router_backward, RouterBackwardArgs, d_logits, "route_backward", 1, "moe")                     \
    X(moe_count_tokens, MoeCountTokensArgs, topk_ids, "tally", 1, "moe")                             \
    X(load_balancing_loss, LoadBalancingLossArgs, d_logits, "balance", 1, "moe")                     \
    X(moe_sort_tokens, MoeSortTokensArgs, topk_ids, "group", 1, "moe")                               \
    X(moe_dispatch, MoeDispatchArgs, x, "dispatch", 1, "moe")                                        \
    X(moe_combine, MoeCombineArgs, out, "combine", 1, "moe")                                         \
    X(grouped_matmul, GroupedMatmulArgs, out, "expert_matmul", 1, "matmul")                          \
    X(grouped_weight_gradient, GroupedWeightGradientArgs, x, "expert_gradient", 1, "matmul")         \
    X(noise, NoiseArgs, noise_rows, "noise", 1, "proof")                                             \
    X(reflect, ReflectArgs, seeded_rows, "reflect", 1, "proof")                                      \
    X(forced_routing, ForcedRoutingArgs, seeded_rows, "ladder", 1, "proof")                          \
    X(row_max, RowMaxArgs, x, "row_max", 1, "loss")                                                  \
    X(softmax_sums, SoftmaxSumsArgs, logits, "softmax_sums", 1, "loss")                              \
    X(cross_entropy, CrossEntropyArgs, exponentials, "cross_entropy", 1, "loss")                     \
    X(sample, SampleArgs, logits, "sample", 1, "sampling")                                           \
    X(init_normal, InitNormalArgs, region.values, "initialise", 1, "optimizer")                      \
    X(fingerprint, FingerprintArgs, region.values, "fingerprint", 1, "optimizer")                    \
    X(sum_squares, SumSquaresArgs, gradient, "square_sum", 1, "optimizer")                           \
    X(clip_gradient_norm, ClipGradientNormArgs, totals, "clip", 1, "optimizer")                      \
    X(adamw, AdamwArgs, weights, "adamw", 1, "optimizer")

/* KERNEL_matmul and so on, in the order of the list. */
#define KERNEL_ID(name, ...) KERNEL_##name,
typedef enum { KERNEL_LIST(KERNEL_ID) KERNEL_COUNT } KernelId;
#undef KERNEL_ID

/* These are the last three columns of the list. */
typedef struct {
    const char *operator_name;
    int version;
    const char *file;
} KernelInfo;

extern const KernelInfo kernel_infos[KERNEL_COUNT];
