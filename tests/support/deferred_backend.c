#include "tests/support/deferred_backend.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    MAX_ALLOCATIONS = 16,
    TASKS_PER_POLL = 16, /* so that asking once is not the same as waiting */
};

typedef struct {
    void *to;
    const void *from;
    int64_t bytes;
} Copy;

typedef struct Task {
    struct Task *next;
    void (*run)(Backend *host, const struct Task *task);
    union {
#define KERNEL_ARGUMENTS(name, Args, subject, ...) Args name;
        KERNEL_LIST(KERNEL_ARGUMENTS)
        Copy transfer;
    };
} Task;

typedef struct {
    Task *first, *last;
    int64_t given, done;
} Queue;

typedef struct {
    void *memory;
    int64_t bytes;
} Allocation;

typedef struct {
    Backend interface;
    Backend *host;
    pthread_mutex_t mutex;
    Queue queues[STREAM_COUNT];
    Allocation allocations[MAX_ALLOCATIONS];
} Deferred;

static Deferred *deferred_lock(Backend *backend)
{
    Deferred *deferred = (Deferred *)backend;
    pthread_mutex_lock(&deferred->mutex);
    return deferred;
}

static void task_add(Backend *backend, Stream stream, Task task)
{
    Deferred *deferred = deferred_lock(backend);
    Queue *queue = &deferred->queues[stream];
    Task *kept = malloc(sizeof *kept);
    ASSERT(kept);
    *kept = task;
    if (queue->first)
        queue->last->next = kept;
    else
        queue->first = kept;
    queue->last = kept;
    queue->given++;
    pthread_mutex_unlock(&deferred->mutex);
}

#define KERNEL_DEFERRED(name, Args, subject, ...)                                    \
    static void name##_run(Backend *host, const Task *task)                          \
    {                                                                                \
        host->kernels.name(host, &task->name);                                       \
    }                                                                                \
    static void name##_defer(Backend *backend, const Args *args)                     \
    {                                                                                \
        task_add(backend, STREAM_COMPUTE, (Task){.run = name##_run, .name = *args}); \
    }
KERNEL_LIST(KERNEL_DEFERRED)

static void transfer_run(Backend *host, const Task *task)
{
    memcpy(task->transfer.to, task->transfer.from, (size_t)task->transfer.bytes);
}

static void device_range_check(Backend *backend, const void *device, int64_t bytes)
{
    Deferred *deferred = deferred_lock(backend);
    bool inside = false;
    for (const Allocation *allocation = deferred->allocations; allocation < deferred->allocations + MAX_ALLOCATIONS;
         allocation++)
        inside |= (uintptr_t)device >= (uintptr_t)allocation->memory &&
                  (uintptr_t)device + bytes <= (uintptr_t)allocation->memory + allocation->bytes;
    pthread_mutex_unlock(&deferred->mutex);
    ASSERT(inside);
}

static void deferred_upload(Backend *backend, Stream stream, void *device, const void *host, int64_t bytes)
{
    device_range_check(backend, device, bytes);
    task_add(backend, stream, (Task){.run = transfer_run, .transfer = {device, host, bytes}});
}

static void deferred_download(Backend *backend, Stream stream, void *host, const void *device, int64_t bytes)
{
    device_range_check(backend, device, bytes);
    task_add(backend, stream, (Task){.run = transfer_run, .transfer = {host, device, bytes}});
}

static Event deferred_event_record(Backend *backend, Stream stream)
{
    Deferred *deferred = deferred_lock(backend);
    Event event = {stream, deferred->queues[stream].given};
    pthread_mutex_unlock(&deferred->mutex);
    return event;
}

static void allocations_protect(const Deferred *deferred, int protection)
{
    for (const Allocation *allocation = deferred->allocations; allocation < deferred->allocations + MAX_ALLOCATIONS;
         allocation++)
        ASSERT(!allocation->memory || mprotect(allocation->memory, (size_t)allocation->bytes, protection) == 0);
}

static void queue_run(const Deferred *deferred, Queue *queue, int64_t end)
{
    allocations_protect(deferred, PROT_READ | PROT_WRITE);
    for (; queue->done < end; queue->done++) {
        Task *task = queue->first;
        task->run(deferred->host, task);
        queue->first = task->next;
        free(task);
    }
    allocations_protect(deferred, PROT_NONE);
}

static bool deferred_event_reached(Backend *backend, Event event)
{
    Deferred *deferred = deferred_lock(backend);
    Queue *queue = &deferred->queues[event.stream];
    bool reached = queue->done >= event.position;
    if (!reached)
        queue_run(deferred, queue, min_i64(event.position, queue->done + TASKS_PER_POLL));
    pthread_mutex_unlock(&deferred->mutex);
    return reached;
}

static Allocation *allocation_find(Deferred *deferred, const void *memory)
{
    int index = 0;
    while (index < MAX_ALLOCATIONS && deferred->allocations[index].memory != memory)
        index++;
    ASSERT(index < MAX_ALLOCATIONS);
    return &deferred->allocations[index];
}

static void *deferred_allocate(Backend *backend, int64_t bytes)
{
    Deferred *deferred = deferred_lock(backend);
    void *memory = deferred->host->allocate(deferred->host, bytes);
    *allocation_find(deferred, NULL) = (Allocation){memory, bytes};
    allocations_protect(deferred, PROT_NONE);
    pthread_mutex_unlock(&deferred->mutex);
    return memory;
}

static void deferred_release(Backend *backend, void *memory, int64_t bytes)
{
    Deferred *deferred = deferred_lock(backend);
    *allocation_find(deferred, memory) = (Allocation){0};
    deferred->host->release(deferred->host, memory, bytes);
    pthread_mutex_unlock(&deferred->mutex);
}

static void deferred_close(Backend *backend)
{
    Deferred *deferred = (Deferred *)backend;
    for (int stream = 0; stream < STREAM_COUNT; stream++)
        ASSERT(!deferred->queues[stream].first);
    backend_close(deferred->host);
    free(deferred);
}

Backend *backend_deferred(Backend *host)
{
    Deferred *deferred = malloc(sizeof *deferred);
    ASSERT(deferred);
    *deferred = (Deferred){.interface = *host, .host = host, .mutex = PTHREAD_MUTEX_INITIALIZER};
    Backend *backend = &deferred->interface;
#define KERNEL_ENTRY(name, Args, subject, ...) backend->kernels.name = name##_defer;
    KERNEL_LIST(KERNEL_ENTRY)
    backend->device_name = "deferred";
    backend->host_memory = false;
    backend->allocate = deferred_allocate;
    backend->release = deferred_release;
    backend->upload = deferred_upload;
    backend->download = deferred_download;
    backend->event_record = deferred_event_record;
    backend->event_reached = deferred_event_reached;
    backend->close = deferred_close;
    return backend;
}
