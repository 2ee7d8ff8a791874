/* What a timed case is built from. A case gets its tensors from a KernelBenchmark, which fills them with finite
 * random values and counts their bytes, and then names one launch. The case runs several times, for as many sets of
 * tensors. */
#pragma once

#include "launch/audit/common/model_shapes.h"
#include "models/nn/numerics.h"

/* A workload is a micro-batch of training, or a decoding step with one token for each sequence. */
typedef struct {
    const ModelShape *model;
    bool decoding;
    int64_t sequences, length;
} RooflineWorkload;

typedef struct {
    void (*run)(Backend *backend, const void *args);
    const void *args;
} KernelLaunch;

typedef struct {
    Pool *pool;
    Backend *backend; /* a tracing one while the memory is measured */
    Arena *arena;
    Numerics numerics;
    RooflineWorkload workload;
    uint64_t draws;

    /* This is the work of one launch that no implementation can avoid. */
    double flops, bytes;
    KernelLaunch launch;
} KernelBenchmark;

/* Says how often a launch must move a tensor through memory. */
typedef enum {
    TRAFFIC_NONE,
    TRAFFIC_ONCE,  /* it is read, or written */
    TRAFFIC_TWICE, /* it is both */
} TensorTraffic;

/* Returns the number of tokens in the workload. */
int64_t benchmark_tokens(const KernelBenchmark *benchmark);
Tensor benchmark_tokens_shape(const KernelBenchmark *benchmark, DType dtype, int64_t columns);

/* Allocates a contiguous tensor of values from `min` to `max`. An int64 tensor holds them in fixed point, and int8
 * and FP8 take only their sign. */
Tensor benchmark_tensor(KernelBenchmark *benchmark, Tensor shape, TensorTraffic traffic, float min, float max);

/* These allocate [tokens, columns] values from -1 to 1, which a launch moves once. */
Tensor benchmark_token_tensor(KernelBenchmark *benchmark, DType dtype, int64_t columns);
Tensor benchmark_activations(KernelBenchmark *benchmark, int64_t columns);

/* `host` must stay as long as the benchmark's pool. */
Tensor benchmark_upload(KernelBenchmark *benchmark, Tensor shape, const void *host);

/* These draw one integer below `count`, and one for each token. */
int64_t benchmark_draw(KernelBenchmark *benchmark, int64_t count);
Tensor benchmark_ids(KernelBenchmark *benchmark, int64_t count);

GradientAccumulator benchmark_accumulator(KernelBenchmark *benchmark, Tensor sums);

void benchmark_set_launch(KernelBenchmark *benchmark, KernelLaunch launch, size_t args_size);

/* benchmark_matmul(benchmark, &(MatmulArgs){...}) and so on name the launch that is to be timed. */
#define BENCHMARK_LAUNCHER(name, Args, subject, ...)                                     \
    static inline void run_##name(Backend *backend, const void *args)                    \
    {                                                                                    \
        kernel_##name(backend, args);                                                    \
    }                                                                                    \
    static inline void benchmark_##name(KernelBenchmark *benchmark, const Args *args)    \
    {                                                                                    \
        benchmark_set_launch(benchmark, (KernelLaunch){run_##name, args}, sizeof *args); \
    }
KERNEL_LIST(BENCHMARK_LAUNCHER)
#undef BENCHMARK_LAUNCHER
