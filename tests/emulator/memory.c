/* Device memory, which faults when it is touched while no stream is at work, and copies to and from it. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "core/base.h"
#include "tests/emulator/emulator.h"

enum { MAX_BLOCKS = 256 };
#define DEVICE_BYTES ((size_t)8 * GIB)

typedef struct {
    char *memory;
    size_t bytes;
} Block;

typedef struct {
    Block blocks[MAX_BLOCKS];
    int count;
    size_t bytes;
} Heap;

static Heap device, pinned;
static int64_t allocations;

/* Held while the memory is open, so that no block comes or goes meanwhile. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static const Block *heap_find(const Heap *heap, const void *memory, size_t bytes)
{
    for (const Block *block = heap->blocks; block < heap->blocks + heap->count; block++)
        if ((uintptr_t)memory - (uintptr_t)block->memory < block->bytes &&
            (uintptr_t)memory + bytes <= (uintptr_t)block->memory + block->bytes)
            return block;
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
    for (const Block *block = device.blocks; block < device.blocks + device.count; block++)
        mprotect(block->memory, block->bytes, open ? PROT_READ | PROT_WRITE : PROT_NONE);
    if (!open)
        pthread_mutex_unlock(&mutex);
}

static cudaError_t heap_take(Heap *heap, void **memory, size_t bytes, int protection)
{
    emulator_device();
    if (bytes > DEVICE_BYTES - heap->bytes)
        return cudaErrorMemoryAllocation;
    *memory = mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(*memory != MAP_FAILED && heap->count < MAX_BLOCKS, "the emulator is out of memory");
    pthread_mutex_lock(&mutex);
    heap->blocks[heap->count++] = (Block){*memory, bytes};
    heap->bytes += bytes;
    pthread_mutex_unlock(&mutex);
    return cudaSuccess;
}

static cudaError_t heap_give(Heap *heap, void *memory)
{
    emulator_block_on(NULL);
    pthread_mutex_lock(&mutex);
    Block *block = (Block *)heap_find(heap, memory, 1);
    REQUIRE(block && block->memory == memory, "what is freed was not allocated so");
    munmap(memory, block->bytes);
    heap->bytes -= block->bytes;
    *block = heap->blocks[--heap->count];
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
    return heap_take(&device, memory, bytes, PROT_NONE);
}

cudaError_t cudaMallocHost(void **memory, size_t bytes)
{
    return heap_take(&pinned, memory, bytes, PROT_READ | PROT_WRITE);
}

cudaError_t cudaFree(void *memory)
{
    return heap_give(&device, memory);
}

cudaError_t cudaFreeHost(void *memory)
{
    return heap_give(&pinned, memory);
}

typedef struct {
    void *to;
    const void *from; /* NULL for zeros */
    size_t bytes;
} Copy;

static bool copy_run(void *data)
{
    const Copy *copy = data;
    const Block *block = heap_find(&device, copy->to, copy->bytes);
    if (copy->from)
        memcpy(copy->to, copy->from, copy->bytes);
    else if (block && block->bytes == copy->bytes)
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
