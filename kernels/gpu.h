/* GPUs come through a module that is loaded at run time, so that the same programs work where there is no CUDA. */
#pragma once

#include "kernels/backend.h"

#define GPU_MODULE_SYMBOL "minx_gpu_module"

/* No two GPUs have the same. */
typedef struct {
    char bytes[16];
} GpuIdentity;

/* Counting and identifying take none of a GPU's memory. */
typedef struct {
    const char *version;
    size_t backend_size;
    /* A machine without a driver has none, which is no error. */
    bool (*count)(int *count, Error *error);
    bool (*identify)(int index, GpuIdentity *identity, Error *error);
    /* `folders` are searched first for cuBLAS and NCCL. They are separated by colons, and may be NULL. */
    bool (*open)(int index, const char *folders, Backend **backend, Error *error);
} GpuModule;

/* From MINX_CUDA_MODULE, or else from lib/minx beside the program's folder. Gives NULL if this MINX has none. */
MUST_CHECK bool gpu_module_load(const GpuModule **module, Error *error);

/* Whether NVIDIA's kernel driver is running. */
bool gpu_driver_present(void);
