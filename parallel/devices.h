/* Gives each rank its device: a GPU of its own where its host has one to spare, and otherwise the host's cores. It also
 * decides whether the ranks communicate through NCCL or MPI. */
#pragma once

#include "core/log.h"
#include "parallel/world.h"

typedef enum {
    DEVICE_AUTO,
    DEVICE_CPU,
    DEVICE_CUDA,
} DeviceChoice;

typedef enum {
    COLLECTIVES_AUTO,
    COLLECTIVES_NCCL,
    COLLECTIVES_MPI,
} CollectivesChoice;

extern const char *const device_names[];
extern const char *const collectives_names[];

/* The command-line options of the same names. */
typedef struct {
    DeviceChoice device;
    KernelChoice kernels;
    int64_t threads; /* or AUTOMATIC */
    bool share_gpu;
    CollectivesChoice collectives;
    const char *cuda_libraries;
} DeviceOptions;

/* Collective. Opens this rank's backend. Without `share_gpu`, ranks that outnumber their host's GPUs leave the world:
 * they get no backend, and have nothing more to do than to call world_close. */
MUST_CHECK bool devices_open(World *world, Log *log, const DeviceOptions *options, Backend **backend, Error *error);
