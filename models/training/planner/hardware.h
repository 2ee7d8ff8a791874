/* A hardware profile: what one rank can hold, compute and send. The planner ranks layouts by it. */
#pragma once

#include "core/config/node.h"
#include "kernels/backend.h"

/* In bytes a second one way, and seconds. */
typedef struct {
    double bandwidth, latency;
} Interconnect;

typedef struct {
    double exact_flops, fast_flops; /* peak FLOP/s */
    double efficiency;              /* of the peak, that matrix products reach */
    double launch_seconds;
} ComputeRates;

typedef struct {
    Interconnect intra_node, inter_node;
    double efficiency; /* of the bandwidth, that exchanges reach */
    double overlap;    /* the share of the traffic in weights and gradients that compute can hide */
} InterconnectRates;

typedef enum {
    HARDWARE_CPU,
    HARDWARE_CUDA,
} HardwareDevice;

typedef struct {
    const char *name;
    HardwareDevice device;
    int64_t ranks_per_node;
    int64_t threads;
    int64_t memory;
    ComputeRates compute;
    double memory_bandwidth;
    InterconnectRates interconnect;
} HardwareProfile;

/* `name` is a file, relative to `folder`, or one of the profiles that are built in. It becomes one that works from any
 * folder. */
MUST_CHECK bool hardware_load(Pool *pool, const char *folder, const char **name, HardwareProfile *hardware,
                              Error *error);

/* The built-in profile that is most like a GPU model, or with NULL a processor's, scaled to so many threads. */
HardwareProfile hardware_closest_builtin(Pool *pool, const char *gpu_model, int threads);
