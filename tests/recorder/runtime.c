/* The recorder's stand-in for CUDA's runtime, except launches: devices, memory, copies, streams and events.
 * Downloads read as zeros. */
#include "tests/recorder/recorder.h"

#ifndef RECORDER_WITHOUT_HEADERS

#include <cuda_runtime_api.h>
#include <stdlib.h>
#include <string.h>

enum { GPUS = 8, SM_COUNT = 132 };

struct CUevent_st {
    bool is_timed;
};

cudaError_t cudaDriverGetVersion(int *driverVersion)
{
    *driverVersion = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    *count = GPUS;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device)
{
    return device >= 0 && device < GPUS ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device)
{
    *prop = (struct cudaDeviceProp){
        .name = "NVIDIA H100 80GB HBM3",
        .uuid.bytes = {(char)(device + 1)},
        .major = 9,
        .multiProcessorCount = SM_COUNT,
        .totalGlobalMem = DEVICE_BYTES,
        .warpSize = 32,
        .maxThreadsPerBlock = 1024,
        .maxThreadsPerMultiProcessor = 2048,
        .sharedMemPerBlock = (size_t)48 << 10,
        .sharedMemPerBlockOptin = (size_t)227 << 10,
        .sharedMemPerMultiprocessor = (size_t)228 << 10,
    };
    return cudaSetDevice(device);
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total)
{
    *free = recorder_device_bytes_free();
    *total = DEVICE_BYTES;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    *devPtr = recorder_memory_alloc(MEMORY_DEVICE, size);
    return *devPtr ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaMallocHost(void **ptr, size_t size)
{
    *ptr = recorder_memory_alloc(MEMORY_PINNED, size);
    return *ptr ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned int flags)
{
    return cudaMallocHost(pHost, size);
}

cudaError_t cudaFree(void *devPtr)
{
    recorder_wait();
    return !devPtr || recorder_memory_free(MEMORY_DEVICE, devPtr) ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaFreeHost(void *ptr)
{
    recorder_wait();
    return !ptr || recorder_memory_free(MEMORY_PINNED, ptr) ? cudaSuccess : cudaErrorInvalidValue;
}

static MemoryKind rows_kind(const void *start, size_t pitch, size_t width, size_t height)
{
    return recorder_memory_kind(start, (height - 1) * pitch + width);
}

cudaError_t cudaMemset2DAsync(void *devPtr, size_t pitch, int value, size_t width, size_t height, cudaStream_t stream)
{
    if (!width || !height)
        return cudaSuccess;
    if (width > pitch || rows_kind(devPtr, pitch, width, height) != MEMORY_DEVICE)
        return cudaErrorInvalidValue;
    recorder_enqueue("memset", ", \"bytes\": %zu", width * height);
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream)
{
    return cudaMemset2DAsync(devPtr, count, value, count, 1, stream);
}

cudaError_t cudaMemcpy2DAsync(void *dst, size_t dpitch, const void *src, size_t spitch, size_t width, size_t height,
                              enum cudaMemcpyKind kind, cudaStream_t stream)
{
    static const char *const names[] = {"pageable", "pinned", "device"};
    if (!width || !height)
        return cudaSuccess;
    if (width > dpitch || width > spitch)
        return cudaErrorInvalidPitchValue;
    MemoryKind to = rows_kind(dst, dpitch, width, height);
    MemoryKind from = rows_kind(src, spitch, width, height);
    bool to_device = kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice;
    bool from_device = kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice;
    if (kind != cudaMemcpyDefault && (to_device != (to == MEMORY_DEVICE) || from_device != (from == MEMORY_DEVICE)))
        return cudaErrorInvalidValue;
    recorder_enqueue("memcpy", ", \"from\": \"%s\", \"to\": \"%s\", \"bytes\": %zu", names[from], names[to],
                     width * height);
    for (size_t row = 0; to != MEMORY_DEVICE && row < height; row++)
        memset((char *)dst + row * dpitch, 0, width);
    /* A copy to pageable memory returns only once it is done. */
    if (to == MEMORY_PAGEABLE)
        recorder_wait();
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind, cudaStream_t stream)
{
    return cudaMemcpy2DAsync(dst, count, src, count, count, 1, kind, stream);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority)
{
    *leastPriority = 0;
    *greatestPriority = -5;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned int flags, int priority)
{
    *pStream = malloc(1);
    return *pStream ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    free(stream);
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int flags)
{
    return event ? cudaSuccess : cudaErrorInvalidResourceHandle;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    recorder_wait();
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned int flags)
{
    *event = malloc(sizeof **event);
    if (!*event)
        return cudaErrorMemoryAllocation;
    (*event)->is_timed = !(flags & cudaEventDisableTiming);
    return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t *event)
{
    return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    free(event);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    return event ? cudaSuccess : cudaErrorInvalidResourceHandle;
}

/* MINX waits by polling. */
cudaError_t cudaEventQuery(cudaEvent_t event)
{
    recorder_wait();
    return event ? cudaSuccess : cudaErrorInvalidResourceHandle;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    return cudaEventQuery(event);
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end)
{
    *ms = 1.0f;
    return start->is_timed && end->is_timed ? cudaSuccess : cudaErrorInvalidResourceHandle;
}

#endif
