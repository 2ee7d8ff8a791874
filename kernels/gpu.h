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

/* Sets the variables by which NCCL is configured. Call it before any thread starts, since those may read the
 * environment. */
void gpu_environment_set(void);

/* From MINX_CUDA_MODULE, or else from lib/minx beside the program's folder. Gives NULL if this MINX has none. */
MUST_CHECK bool gpu_module_load(const GpuModule **module, Error *error);

/* A backward pass of attention notes two floats for each row and head, and its dropout key, padded to what one
 * asynchronous copy moves. */
enum { ROW_TERM_FLOATS = 4 };

static inline int64_t gpu_attention_workspace(const Backend *backend, const AttentionArgs *shapes, bool backward)
{
    return backward ? tensor_numel(shapes->q) / shapes->head_dim * ROW_TERM_FLOATS * (int64_t)sizeof(float) : 0;
}

/* A tracing back end that takes memory as a GPU's does, for planning where there is none. */
Backend gpu_backend_for_planning(const char *model);

/* Whether NVIDIA's kernel driver is running. */
bool gpu_driver_present(void);
