/* The kernels that are timed, and the workloads that they are timed on. */
#pragma once

#include "launch/audit/roofline/benchmark.h"

/* A case has a bit for each kind of workload that it applies to. */
enum {
    DENSE_TRAINING = 1,
    DENSE_DECODING = 2,
    MOE_TRAINING = 4,
    MOE_DECODING = 8,
};

typedef struct TimedCase {
    const char *name;
    int kinds;
    void (*prepare)(KernelBenchmark *benchmark, const struct TimedCase *timed);
    Matrix matrix;
    DType quantized_dtype; /* int8 or FP8, for weights of that type */
} TimedCase;

/* Each ends with a row of zeros. */
extern const TimedCase timed_cases[];
extern const RooflineWorkload real_workloads[], tiny_workloads[];

static inline bool case_applies(const TimedCase *timed, const RooflineWorkload *workload)
{
    int training = workload->model->experts ? MOE_TRAINING : DENSE_TRAINING;
    int decoding = workload->model->experts ? MOE_DECODING : DENSE_DECODING;
    return timed->kinds & (workload->decoding ? decoding : training);
}

typedef void CasePrepare(KernelBenchmark *benchmark, const TimedCase *timed);

/* matmul.c */
CasePrepare forward_prepare, input_gradient_prepare, weight_gradient_prepare;

/* These allocate `count` of the case's matrix, one below another, as the workload holds them; and their gradients. */
Tensor weights_prepare(KernelBenchmark *benchmark, const TimedCase *timed, int64_t count);
GradientAccumulator gradients_prepare(KernelBenchmark *benchmark, const TimedCase *timed, int64_t count);

/* moe.c */
CasePrepare expert_forward_prepare, expert_input_gradient_prepare, expert_gradient_prepare;
CasePrepare router_prepare, sort_tokens_prepare, dispatch_prepare, combine_prepare;

/* attention.c */
CasePrepare attention_forward_prepare, attention_backward_prepare, rope_prepare;

/* memory_bound.c */
CasePrepare copy_prepare, norm_forward_prepare, norm_backward_prepare, gated_activation_forward_prepare,
    gated_activation_backward_prepare;
CasePrepare embedding_backward_prepare, row_max_prepare, softmax_sums_prepare, cross_entropy_prepare;
CasePrepare greedy_prepare, top_p_prepare, sum_squares_prepare, adamw_prepare;
