/* GPU backends come from a module that is loaded at run time, so that the same programs work where there is no CUDA. */
#pragma once

#include "kernels/backend.h"

#define GPU_MODULE_SYMBOL "minx_gpu_module"

/* This is a GPU's UUID. */
typedef struct {
    char bytes[16];
} GpuIdentity;

/* The module exports this table. Counting and identifying use none of a GPU's memory. */
typedef struct {
    const char *version;
    size_t backend_size;
    /* A machine without a driver has no GPUs, which is no error. */
    bool (*count)(int *count, Error *error);
    bool (*identify)(int index, GpuIdentity *identity, Error *error);
    /* `folders` are searched first for cuBLAS and NCCL. They are separated by colons, and may be NULL. */
    bool (*open)(int index, const char *folders, Backend **backend, Error *error);
} GpuModule;

/* Sets the variables by which NCCL is configured. Call it before any thread starts, since those may read the
 * environment. */
void gpu_environment_set(void);

/* Loads the file that MINX_CUDA_MODULE names, or else the one in lib/minx beside the program's folder. Sets
 * `*module` to NULL if this installation has none. */
MUST_CHECK bool gpu_module_load(const GpuModule **module, Error *error);

/* The backward pass of attention keeps two floats and a dropout key for each row and head, padded to the 16 bytes of
 * one asynchronous copy. */
enum { ROW_TERM_FLOATS = 4 };

static inline int64_t gpu_attention_workspace(const Backend *backend, const AttentionArgs *shapes, bool backward)
{
    return backward ? tensor_numel(shapes->q) / shapes->head_dim * ROW_TERM_FLOATS * (int64_t)sizeof(float) : 0;
}

/* Returns a tracing backend that needs memory as a GPU's does, for planning on a machine that has none. */
Backend gpu_backend_for_planning(const char *model);

/* Returns whether NVIDIA's kernel driver is running. */
bool gpu_driver_present(void);
