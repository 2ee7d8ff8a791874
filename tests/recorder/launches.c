/* The entry points through which nvcc's host code registers and launches kernels, and the errors of the runtime. They
 * are declared in the toolkit's crt/host_runtime.h and crt/device_functions.h, which only nvcc can read. */
#include "tests/recorder/recorder.h"

#ifndef RECORDER_WITHOUT_HEADERS

#include <cuda_runtime_api.h>
#include <stdlib.h>

/* These are the limits of compute capability 9.0. */
enum { MAX_THREADS = 1024, MAX_BLOCK_DEPTH = 64, MAX_GRID_HEIGHT = 65535 };
enum { DEFAULT_SHARED_BYTES = 48 << 10, MAX_SHARED_BYTES = 227 << 10 };

struct CUkern_st {
    struct CUkern_st *next;
    const void *stub;
    const char *name;
    size_t shared_limit;
};

typedef struct {
    dim3 grid, block;
    size_t shared_bytes;
    cudaStream_t stream;
} Configuration;

static cudaKernel_t kernels;
static _Thread_local Configuration configured;
static _Thread_local cudaError_t last_error;

static cudaKernel_t kernel_find(const void *stub)
{
    cudaKernel_t kernel = kernels;
    while (kernel && kernel->stub != stub)
        kernel = kernel->next;
    return kernel;
}

static bool shape_fits(dim3 grid, dim3 block)
{
    uint64_t threads = (uint64_t)block.x * block.y * block.z;
    return threads && threads <= MAX_THREADS && block.z <= MAX_BLOCK_DEPTH && grid.x && grid.x <= INT32_MAX && grid.y &&
           grid.y <= MAX_GRID_HEIGHT && grid.z && grid.z <= MAX_GRID_HEIGHT;
}

cudaError_t cudaFuncSetAttribute(const void *func, enum cudaFuncAttribute attr, int value)
{
    cudaKernel_t kernel = kernel_find(func);
    if (!kernel)
        return cudaErrorInvalidDeviceFunction;
    if (attr != cudaFuncAttributeMaxDynamicSharedMemorySize)
        return cudaSuccess;
    if (value < 0 || value > MAX_SHARED_BYTES)
        return cudaErrorInvalidValue;
    kernel->shared_limit = (size_t)value;
    return cudaSuccess;
}

cudaError_t cudaGetLastError(void)
{
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorString(cudaError_t error)
{
    switch (error) {
    case cudaErrorInvalidConfiguration:
        return "the grid or the block is outside an H100's limits";
    case cudaErrorInvalidValue:
        return "an address, a size or the shared memory is out of range";
    case cudaErrorMemoryAllocation:
        return "out of memory";
    default:
        return "the recorder refuses the call";
    }
}

// NOLINTBEGIN(bugprone-reserved-identifier): the names are nvcc's
void **__cudaRegisterFatBinary(void *binary)
{
    return binary;
}

void __cudaRegisterFatBinaryEnd(void **binary)
{
}

void __cudaUnregisterFatBinary(void **binary)
{
}

/* Five more pointers follow, which nvcc leaves null. */
void __cudaRegisterFunction(void **binary, const char *stub, char *function, const char *name, int thread_limit)
{
    cudaKernel_t kernel = malloc(sizeof *kernel);
    if (!kernel)
        abort();
    *kernel = (struct CUkern_st){.next = kernels, .stub = stub, .name = name, .shared_limit = DEFAULT_SHARED_BYTES};
    kernels = kernel;
}

void __cudaRegisterVar(void **binary)
{
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream)
{
    configured = (Configuration){.grid = grid, .block = block, .shared_bytes = shared_bytes, .stream = stream};
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes, cudaStream_t *stream)
{
    *grid = configured.grid;
    *block = configured.block;
    *shared_bytes = configured.shared_bytes;
    *stream = configured.stream;
    return cudaSuccess;
}

cudaError_t __cudaGetKernel(cudaKernel_t *kernel, const void *stub)
{
    *kernel = kernel_find(stub);
    return *kernel ? cudaSuccess : cudaErrorInvalidDeviceFunction;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void **arguments, size_t shared_bytes,
                               cudaStream_t stream)
{
    if (!kernel)
        return last_error = cudaErrorInvalidDeviceFunction;
    if (!shape_fits(grid, block))
        return last_error = cudaErrorInvalidConfiguration;
    if (shared_bytes > kernel->shared_limit)
        return last_error = cudaErrorInvalidValue;
    recorder_enqueue("launch", ", \"kernel\": \"%s\", \"grid\": [%u, %u, %u], \"threads\": %u, \"shared\": %zu",
                     kernel->name, grid.x, grid.y, grid.z, block.x * block.y * block.z, shared_bytes);
    return cudaSuccess;
}

/* The code of nvcc 12 calls this. */
cudaError_t cudaLaunchKernel(const void *func, dim3 gridDim, dim3 blockDim, void **args, size_t sharedMem,
                             cudaStream_t stream)
{
    return __cudaLaunchKernel(kernel_find(func), gridDim, blockDim, args, sharedMem, stream);
}
// NOLINTEND(bugprone-reserved-identifier)

#endif
