/* A GPU as a backend: its memory, streams and events, and the module's entry points. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/version.h"
#include "kernels/cuda/runtime/staging.h"
#include "kernels/gpu.h"

enum { MIN_CAPABILITY = 8 };

/* Holds the events that a stream has yet to reach, in a ring. Number n, counted from 1, is in slot (n - 1) %
 * capacity. */
typedef struct {
    cudaEvent_t *ring;
    int64_t capacity;
    int64_t recorded, reached;
} Timeline;

typedef struct {
    Gpu gpu;
    char model[256];
    Error without_fast;

    Staging *stagings[STREAM_FIRST_COMMUNICATOR]; /* communicators make no copies */

    pthread_mutex_t mutex; /* guards the timelines */
    Timeline timelines[STREAM_COUNT];
} Runtime;

void gpu_fail(const char *doing, const char *cause)
{
    fprintf(stderr, "minx: the GPU failed while %s: %s\n", doing, cause);
    _exit(ERROR_FAILED);
}

void gpu_check(cudaError_t status, const char *doing)
{
    if (status != cudaSuccess)
        gpu_fail(doing, cudaGetErrorString(status));
}

/* The current device belongs to the calling thread. */
static Runtime *runtime_enter(Backend *backend)
{
    gpu_check(cudaSetDevice(gpu_of(backend)->index), "being selected");
    return (Runtime *)backend;
}

static int64_t memory_free(Backend *backend)
{
    runtime_enter(backend);
    size_t free_bytes = 0;
    size_t total = 0;
    gpu_check(cudaMemGetInfo(&free_bytes, &total), "reporting its memory");
    return (int64_t)free_bytes;
}

static void *gpu_allocate(Backend *backend, int64_t bytes)
{
    Gpu *gpu = &runtime_enter(backend)->gpu;
    void *memory = NULL;
    cudaError_t status = cudaMalloc(&memory, (size_t)max_i64(bytes, 1));
    if (status == cudaErrorMemoryAllocation) {
        cudaGetLastError();
        return NULL;
    }
    gpu_check(status, "allocating");
    gpu_check(cudaMemsetAsync(memory, 0, (size_t)bytes, gpu->streams[STREAM_COMPUTE]), "clearing new memory");
    return memory;
}

static void gpu_release(Backend *backend, void *memory, int64_t bytes)
{
    backend->memory_peak = max_i64(backend->memory_peak, backend->memory_at_start - memory_free(backend));
    gpu_check(cudaFree(memory), "freeing memory");
}

static void gpu_upload(Backend *backend, Stream stream, void *device, const void *host, int64_t bytes)
{
    staging_upload(runtime_enter(backend)->stagings[stream], device, host, bytes);
}

static void gpu_download(Backend *backend, Stream stream, void *host, const void *device, int64_t bytes)
{
    staging_download(runtime_enter(backend)->stagings[stream], host, device, bytes);
}

static cudaEvent_t *timeline_slot(const Timeline *timeline, int64_t position)
{
    return &timeline->ring[(position - 1) % timeline->capacity];
}

static void timeline_grow(Timeline *timeline)
{
    Timeline old = *timeline;
    timeline->capacity = max_i64(4, 2 * old.capacity);
    timeline->ring = calloc((size_t)timeline->capacity, sizeof(cudaEvent_t));
    ASSERT(timeline->ring);
    for (int64_t i = 1; i <= timeline->capacity; i++) {
        cudaEvent_t *slot = timeline_slot(timeline, old.reached + i);
        if (i <= old.capacity)
            *slot = *timeline_slot(&old, old.reached + i);
        else
            gpu_check(cudaEventCreateWithFlags(slot, cudaEventDisableTiming), "creating an event");
    }
    free(old.ring);
}

static Event gpu_event_record(Backend *backend, Stream stream)
{
    Runtime *runtime = runtime_enter(backend);
    Timeline *timeline = &runtime->timelines[stream];
    pthread_mutex_lock(&runtime->mutex);
    if (timeline->recorded - timeline->reached == timeline->capacity)
        timeline_grow(timeline);
    timeline->recorded++;
    Event event = {stream, timeline->recorded};
    cudaEvent_t slot = *timeline_slot(timeline, event.position);
    pthread_mutex_unlock(&runtime->mutex);
    /* This may block while the stream's queue is full, and the transport's thread must go on watching meanwhile. */
    gpu_check(cudaEventRecord(slot, runtime->gpu.streams[stream]), "marking a stream");
    if (stream < STREAM_FIRST_COMMUNICATOR)
        staging_note_recorded(runtime->stagings[stream], event);
    return event;
}

/* Returns NULL if the event is known to be reached. */
static cudaEvent_t event_find(Runtime *runtime, Event event)
{
    const Timeline *timeline = &runtime->timelines[event.stream];
    pthread_mutex_lock(&runtime->mutex);
    cudaEvent_t found = event.position > timeline->reached ? *timeline_slot(timeline, event.position) : NULL;
    pthread_mutex_unlock(&runtime->mutex);
    return found;
}

static bool gpu_event_reached(Backend *backend, Event event)
{
    Runtime *runtime = runtime_enter(backend);
    cudaEvent_t found = event_find(runtime, event);
    cudaError_t status = found ? cudaEventQuery(found) : cudaSuccess;
    if (status == cudaErrorNotReady)
        return false;
    gpu_check(status, "computing");
    if (event.stream < STREAM_FIRST_COMMUNICATOR)
        staging_note_reached(runtime->stagings[event.stream], event);
    pthread_mutex_lock(&runtime->mutex);
    Timeline *timeline = &runtime->timelines[event.stream];
    timeline->reached = max_i64(timeline->reached, event.position);
    pthread_mutex_unlock(&runtime->mutex);
    return true;
}

void gpu_stream_wait(Gpu *gpu, Stream stream, Event event)
{
    cudaEvent_t found = event.stream == stream ? NULL : event_find((Runtime *)gpu, event);
    if (found)
        gpu_check(cudaStreamWaitEvent(gpu->streams[stream], found, 0), "ordering its streams");
}

static void gpu_close(Backend *backend)
{
    Runtime *runtime = runtime_enter(backend);
    cublas_close(runtime->gpu.cublas);
    free(runtime->gpu.nccl);
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
        for (int64_t i = 0; i < runtime->timelines[stream].capacity; i++)
            gpu_check(cudaEventDestroy(runtime->timelines[stream].ring[i]), "closing");
        free(runtime->timelines[stream].ring);
        if (runtime->gpu.streams[stream])
            gpu_check(cudaStreamDestroy(runtime->gpu.streams[stream]), "closing");
    }
    gpu_check(cudaFree(backend->scratch), "closing");
    for (int stream = 0; stream < STREAM_FIRST_COMMUNICATOR; stream++)
        staging_close(runtime->stagings[stream]);
    free(runtime);
}

static bool start_check(cudaError_t status, int index, Error *error)
{
    return status == cudaSuccess || FAIL_RUN(error, "cannot start GPU %d: %s", index, cudaGetErrorString(status));
}

static bool gpus_count(int *count, Error *error)
{
    int driver = 0;
    *count = 0;
    if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0)
        return true;
    cudaError_t status = cudaGetDeviceCount(count);
    if (status == cudaErrorInsufficientDriver)
        return FAIL_INPUT(error, "NVIDIA's driver supports CUDA %d and this MINX was built for %d; update the driver",
                          driver / 1000, CUDART_VERSION / 1000);
    if (status == cudaSuccess)
        return true;
    *count = 0;
    if (status == cudaErrorNoDevice || status == cudaErrorStubLibrary)
        return true;
    return FAIL_RUN(error, "CUDA does not start: %s; mend the driver", cudaGetErrorString(status));
}

static bool gpu_identify(int index, GpuIdentity *identity, Error *error)
{
    struct cudaDeviceProp properties;
    if (!start_check(cudaGetDeviceProperties(&properties, index), index, error))
        return false;
    memcpy(identity->bytes, &properties.uuid, sizeof identity->bytes);
    return properties.major >= MIN_CAPABILITY ||
           FAIL_INPUT(error, "GPU %d (%s) has compute capability %d.%d; MINX needs %d.0 or more, as on an A100", index,
                      properties.name, properties.major, properties.minor, MIN_CAPABILITY);
}

/* Communicators have priority over kernels, so that a transfer does not queue behind all the blocks of a large
 * matmul. */
static bool streams_create(Gpu *gpu, Error *error)
{
    int lowest = 0;
    int highest = 0;
    bool ok = start_check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), gpu->index, error);
    for (int stream = 0; ok && stream < STREAM_COUNT; stream++)
        ok = start_check(cudaStreamCreateWithPriority(&gpu->streams[stream], cudaStreamNonBlocking,
                                                      stream == STREAM_COMPUTE ? lowest : highest),
                         gpu->index, error);
    return ok;
}

static bool runtime_start(Runtime *runtime, Error *error)
{
    Gpu *gpu = &runtime->gpu;
    struct cudaDeviceProp properties;
    int driver = 0;
    if (!start_check(cudaSetDevice(gpu->index), gpu->index, error) ||
        !start_check(cudaGetDeviceProperties(&properties, gpu->index), gpu->index, error) ||
        !start_check(cudaDriverGetVersion(&driver), gpu->index, error) || !streams_create(gpu, error))
        return false;
    snprintf(runtime->model, sizeof runtime->model, "%s", properties.name);
    gpu_record_library(gpu, "CUDA driver", driver / 1000, driver % 1000 / 10, 0);
    gpu_record_library(gpu, "CUDA runtime", CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10, 0);
    gpu_record_library(gpu, "MINX kernels", FAST_KERNELS_VERSION, 0, 0);
    gpu->sm_count = properties.multiProcessorCount;
    int64_t tiles = (int64_t)gpu->sm_count * MATMUL_BLOCKS_PER_SM * TREE_LEVELS;
    gpu->scratch_bytes =
        max_i64(2 * (int64_t)CUBLAS_WORKSPACE_BYTES, tiles * MATMUL_TILE * MATMUL_TILE * (int64_t)sizeof(float));
    if (!start_check(cudaMalloc((void **)&gpu->interface.scratch, (size_t)gpu->scratch_bytes), gpu->index, error))
        return false;
    for (Stream stream = 0; stream < STREAM_FIRST_COMMUNICATOR; stream++) {
        runtime->stagings[stream] = staging_open(gpu, stream);
        if (!runtime->stagings[stream])
            return start_check(cudaErrorMemoryAllocation, gpu->index, error);
    }
    if (!cublas_open(gpu, &runtime->without_fast))
        gpu->interface.fast_unavailable_reason = runtime->without_fast.message;
    gpu->interface.memory_at_start = memory_free(&gpu->interface);
    return true;
}

/* What a failed start has allocated is left to the end of the process, since the GPU may no longer answer. */
static bool gpu_open(int index, const char *folders, Backend **backend, Error *error)
{
#define KERNEL_ENTRY(name, Args, subject, ...) .name = cuda_##name,
    Runtime *runtime = malloc(sizeof *runtime);
    ASSERT(runtime);
    *runtime = (Runtime){.gpu = {.index = index, .folders = folders}, .mutex = PTHREAD_MUTEX_INITIALIZER};
    runtime->gpu.interface = (Backend){
        .device_name = "cuda",
        .kernels_name = "cuda",
        .threads = 1,
        .timeout_seconds = BACKEND_TIMEOUT_SECONDS,
        .kernels = {.attention_workspace = gpu_attention_workspace, KERNEL_LIST(KERNEL_ENTRY)},
        .gpu_model = runtime->model,
        .libraries = runtime->gpu.libraries,
        .probes = gpu_probes(),
        .allocate = gpu_allocate,
        .release = gpu_release,
        .upload = gpu_upload,
        .download = gpu_download,
        .event_record = gpu_event_record,
        .event_reached = gpu_event_reached,
        .close = gpu_close,
        .memory_free = memory_free,
        .communicator_library_load = nccl_load,
    };
    if (!runtime_start(runtime, error)) {
        free(runtime);
        return false;
    }
    *backend = &runtime->gpu.interface;
    return true;
}

__attribute__((visibility("default"))) const GpuModule minx_gpu_module = {.version = MINX_VERSION,
                                                                          .backend_size = sizeof(Backend),
                                                                          .count = gpus_count,
                                                                          .identify = gpu_identify,
                                                                          .open = gpu_open};
