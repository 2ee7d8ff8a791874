#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "tests/recorder/recorder.h"

typedef struct Allocation {
    struct Allocation *next;
    MemoryKind kind;
    char *start;
    size_t bytes;
} Allocation;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static Allocation *allocations;

size_t recorder_device_bytes_free(void)
{
    size_t left = DEVICE_BYTES - CONTEXT_BYTES;
    pthread_mutex_lock(&mutex);
    for (const Allocation *allocation = allocations; allocation; allocation = allocation->next)
        left -= allocation->kind == MEMORY_DEVICE ? allocation->bytes : 0;
    pthread_mutex_unlock(&mutex);
    return left;
}

void *recorder_memory_alloc(MemoryKind kind, size_t bytes)
{
    if (kind == MEMORY_DEVICE && bytes > recorder_device_bytes_free())
        return NULL;
    int access = kind == MEMORY_DEVICE ? PROT_NONE : PROT_READ | PROT_WRITE;
    char *start = mmap(NULL, bytes, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    Allocation *allocation = start == MAP_FAILED ? NULL : malloc(sizeof *allocation);
    if (!allocation)
        return NULL;
    pthread_mutex_lock(&mutex);
    *allocation = (Allocation){.next = allocations, .kind = kind, .start = start, .bytes = bytes};
    allocations = allocation;
    pthread_mutex_unlock(&mutex);
    recorder_note("memory", ", \"device_used\": %zu", DEVICE_BYTES - CONTEXT_BYTES - recorder_device_bytes_free());
    return start;
}

bool recorder_memory_free(MemoryKind kind, void *start)
{
    pthread_mutex_lock(&mutex);
    Allocation **link = &allocations;
    while (*link && ((*link)->start != start || (*link)->kind != kind))
        link = &(*link)->next;
    Allocation *found = *link;
    if (found)
        *link = found->next;
    pthread_mutex_unlock(&mutex);
    if (!found)
        return false;
    munmap(found->start, found->bytes);
    free(found);
    return true;
}

MemoryKind recorder_memory_kind(const void *start, size_t bytes)
{
    MemoryKind kind = MEMORY_PAGEABLE;
    pthread_mutex_lock(&mutex);
    for (const Allocation *allocation = allocations; allocation; allocation = allocation->next) {
        size_t offset = (uintptr_t)start - (uintptr_t)allocation->start;
        if (offset <= allocation->bytes && bytes <= allocation->bytes - offset)
            kind = allocation->kind;
    }
    pthread_mutex_unlock(&mutex);
    return kind;
}
