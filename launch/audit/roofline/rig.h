/* What a timed case is built from. A case takes its tensors from a rig, which fills them with finite random values and
 * counts their bytes, and then names one launch. It runs several times, for as many sets of tensors. */
#pragma once

#include "launch/audit/common/model_shapes.h"
#include "models/nn/numerics.h"

/* A micro-batch of training, or a pass of decoding with one row for each sequence. */
typedef struct {
    const ModelShape *model;
    bool decoding;
    int64_t sequences, length;
} Workload;

typedef struct {
    void (*run)(Backend *backend, const void *args);
    const void *args;
} Launch;

typedef struct {
    Pool *pool;
    Backend *backend; /* a tracing one while the memory is measured */
    Arena *arena;
    Numerics numerics;
    Workload workload;
    uint64_t draws;

    /* Of one launch: the work that no implementation can avoid. */
    double flops, bytes;
    Launch launch;
} Rig;

/* How often a launch must move a tensor through memory. */
typedef enum {
    TRAFFIC_NONE,
    TRAFFIC_ONCE,  /* it is read, or written */
    TRAFFIC_TWICE, /* it is both */
} Traffic;

/* One row for each token of the workload. */
int64_t rig_rows(const Rig *rig);
Tensor rig_tokens_shape(const Rig *rig, DType dtype, int64_t columns);

/* Dense, and from `least` to `most`. Integers are gradients of such values. int8 and FP8 take only the sign. */
Tensor rig_tensor(Rig *rig, Tensor shape, Traffic traffic, float least, float most);

/* Of that shape, from -1 to 1 and moved once. */
Tensor rig_tokens(Rig *rig, DType dtype, int64_t columns);
Tensor rig_activations(Rig *rig, int64_t columns);

/* `host` must stay as long as the rig's pool. */
Tensor rig_given(Rig *rig, Tensor shape, const void *host);

/* Below `count`. */
int64_t rig_draw(Rig *rig, int64_t count);
Tensor rig_ids(Rig *rig, int64_t count);

GradientAccumulator rig_sink(Rig *rig, Tensor sums);

void rig_keep(Rig *rig, Launch launch, size_t args_size);

/* rig_matmul(rig, &(MatmulArgs){...}) and so on name the launch. */
#define RIG_LAUNCHER(name, Args, version, subject)                    \
    static inline void run_##name(Backend *backend, const void *args) \
    {                                                                 \
        kernel_##name(backend, args);                                 \
    }                                                                 \
    static inline void rig_##name(Rig *rig, const Args *args)         \
    {                                                                 \
        rig_keep(rig, (Launch){run_##name, args}, sizeof *args);      \
    }
KERNEL_LIST(RIG_LAUNCHER)
#undef RIG_LAUNCHER
