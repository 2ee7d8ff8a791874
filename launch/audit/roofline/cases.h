/* The kernels that are timed, and the workloads that they are timed on. */
#pragma once

#include "launch/audit/roofline/rig.h"

/* The kinds of workload. */
enum {
    DENSE_TRAINING = 1,
    DENSE_DECODING = 2,
    MOE_TRAINING = 4,
    MOE_DECODING = 8,
};

typedef struct TimedCase {
    const char *name;
    int kinds;
    void (*prepare)(Rig *rig, const struct TimedCase *timed);
    Matrix matrix;
    DType scaled; /* int8 or FP8, for weights of that type */
} TimedCase;

/* Each ends with a row of zeros. */
extern const TimedCase timed_cases[];
extern const Workload real_workloads[], tiny_workloads[];

static inline bool case_applies(const TimedCase *timed, const Workload *workload)
{
    int training = workload->model->experts ? MOE_TRAINING : DENSE_TRAINING;
    int decoding = workload->model->experts ? MOE_DECODING : DENSE_DECODING;
    return timed->kinds & (workload->decoding ? decoding : training);
}

typedef void CasePrepare(Rig *rig, const TimedCase *timed);

/* products.c */
CasePrepare forward_prepare, input_gradient_prepare, weight_gradient_prepare;

/* So many of the case's matrix, one below another, as the workload holds them; and their gradients. */
Tensor weights_prepare(Rig *rig, const TimedCase *timed, int64_t count);
GradientAccumulator gradients_prepare(Rig *rig, const TimedCase *timed, int64_t count);

/* experts.c */
CasePrepare expert_forward_prepare, expert_input_gradient_prepare, expert_gradient_prepare;
CasePrepare route_prepare, group_prepare, dispatch_prepare, combine_prepare;

/* attention.c */
CasePrepare attention_forward_prepare, attention_backward_prepare, rotary_prepare;

/* rows.c */
CasePrepare copy_prepare, norm_forward_prepare, norm_backward_prepare, swiglu_forward_prepare, swiglu_backward_prepare;
CasePrepare embed_backward_prepare, row_max_prepare, softmax_sums_prepare, cross_entropy_prepare;
CasePrepare greedy_prepare, top_p_prepare, square_sum_prepare, adamw_prepare;
