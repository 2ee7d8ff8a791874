/* Device memory, which faults when it is touched while no stream is at work, and copies to and from it. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "core/base.h"
#include "tests/emulator/emulator.h"

enum { MAX_ALLOCATIONS = 256 };
#define DEVICE_BYTES ((size_t)8 * GIB)

typedef struct {
    char *memory;
    size_t bytes;
} Allocation;

typedef struct {
    Allocation entries[MAX_ALLOCATIONS];
    int count;
    size_t bytes;
} Heap;

static Heap device, pinned;
static int64_t allocations;

/* This is held while the memory is open, so that no allocation comes or goes meanwhile. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static const Allocation *heap_find(const Heap *heap, const void *memory, size_t bytes)
{
    for (const Allocation *allocation = heap->entries; allocation < heap->entries + heap->count; allocation++)
        if ((uintptr_t)memory - (uintptr_t)allocation->memory < allocation->bytes &&
            (uintptr_t)memory + bytes <= (uintptr_t)allocation->memory + allocation->bytes)
            return allocation;
    return NULL;
}

void emulator_require_device(const void *memory, size_t bytes)
{
    REQUIRE(heap_find(&device, memory, bytes), "an access lies outside the GPU's allocations");
}

void emulator_memory_open(bool open)
{
    if (open)
        pthread_mutex_lock(&mutex);
    for (const Allocation *allocation = device.entries; allocation < device.entries + device.count; allocation++)
        mprotect(allocation->memory, allocation->bytes, open ? PROT_READ | PROT_WRITE : PROT_NONE);
    if (!open)
        pthread_mutex_unlock(&mutex);
}

static cudaError_t heap_alloc(Heap *heap, void **memory, size_t bytes, int protection)
{
    emulator_device();
    if (bytes > DEVICE_BYTES - heap->bytes)
        return cudaErrorMemoryAllocation;
    *memory = mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(*memory != MAP_FAILED && heap->count < MAX_ALLOCATIONS, "the emulator is out of memory");
    pthread_mutex_lock(&mutex);
    heap->entries[heap->count++] = (Allocation){*memory, bytes};
    heap->bytes += bytes;
    pthread_mutex_unlock(&mutex);
    return cudaSuccess;
}

static cudaError_t heap_free(Heap *heap, void *memory)
{
    emulator_block_on(NULL);
    pthread_mutex_lock(&mutex);
    Allocation *allocation = (Allocation *)heap_find(heap, memory, 1);
    REQUIRE(allocation && allocation->memory == memory, "what is freed was not allocated so");
    munmap(memory, allocation->bytes);
    heap->bytes -= allocation->bytes;
    *allocation = heap->entries[--heap->count];
    pthread_mutex_unlock(&mutex);
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total)
{
    *total = DEVICE_BYTES;
    *free_bytes = DEVICE_BYTES - device.bytes;
    return cudaSuccess;
}

int64_t emulator_allocations(void)
{
    return allocations;
}

void emulator_memory_charge(int64_t bytes)
{
    device.bytes += (size_t)bytes;
}

cudaError_t cudaMalloc(void **memory, size_t bytes)
{
    allocations++;
    return heap_alloc(&device, memory, bytes, PROT_NONE);
}

cudaError_t cudaMallocHost(void **memory, size_t bytes)
{
    return heap_alloc(&pinned, memory, bytes, PROT_READ | PROT_WRITE);
}

cudaError_t cudaFree(void *memory)
{
    return heap_free(&device, memory);
}

cudaError_t cudaFreeHost(void *memory)
{
    return heap_free(&pinned, memory);
}

typedef struct {
    void *to;
    const void *from; /* NULL for zeros */
    size_t bytes;
} Copy;

static bool copy_run(void *data)
{
    const Copy *copy = data;
    const Allocation *allocation = heap_find(&device, copy->to, copy->bytes);
    if (copy->from)
        memcpy(copy->to, copy->from, copy->bytes);
    else if (allocation && allocation->bytes == copy->bytes)
        madvise(copy->to, copy->bytes, MADV_DONTNEED);
    else
        memset(copy->to, 0, copy->bytes);
    return true;
}

static cudaError_t copy_enqueue(Copy copy, cudaStream_t stream)
{
    emulator_enqueue(stream, copy_run, memcpy(malloc(sizeof copy), &copy, sizeof copy));
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *memory, int value, size_t bytes, cudaStream_t stream)
{
    REQUIRE(value == 0, "the emulator sets memory only to zero");
    emulator_require_device(memory, bytes);
    return copy_enqueue((Copy){memory, NULL, bytes}, stream);
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind, cudaStream_t stream)
{
    const void *host = kind == cudaMemcpyHostToDevice ? from : to;
    emulator_require_device(kind == cudaMemcpyHostToDevice ? to : from, bytes);
    REQUIRE(heap_find(&pinned, host, bytes), "a copy's host side is not pinned, so the host would wait for the stream");
    return copy_enqueue((Copy){to, from, bytes}, stream);
}
