#include "kernels/cuda/runtime/staging.h"

#include <pthread.h>
#include <stdlib.h>

#include "kernels/wait.h"

enum {
    BUFFER_BYTES = 8 * MIB,
    COPY_ALIGNMENT = 64,
    DOWNLOADS_PER_BUFFER = 128,
    DOWNLOAD_SLOTS = 2 * DOWNLOADS_PER_BUFFER
};

typedef struct {
    void *to;
    const void *from;
    int64_t bytes;
    int64_t after; /* the last event that was recorded before it */
} Download;

struct Staging {
    Gpu *gpu;
    Stream stream;
    char *memory;
    int current;
    int64_t bytes_used, downloads_used; /* of the current buffer */
    Event released;                     /* when the device is done with the other one */

    pthread_mutex_t mutex; /* guards the rest */
    int64_t recorded;
    Download downloads[DOWNLOAD_SLOTS]; /* a ring */
    int64_t started, delivered;
};

Staging *staging_open(Gpu *gpu, Stream stream)
{
    void *memory = NULL;
    if (cudaMallocHost(&memory, 2 * (size_t)BUFFER_BYTES) != cudaSuccess)
        return NULL;
    Staging *staging = malloc(sizeof *staging);
    ASSERT(staging);
    *staging = (Staging){
        .gpu = gpu, .stream = stream, .memory = memory, .released = {stream}, .mutex = PTHREAD_MUTEX_INITIALIZER};
    return staging;
}

void staging_close(Staging *staging)
{
    gpu_check(cudaFreeHost(staging->memory), "closing");
    free(staging);
}

static void buffers_swap(Staging *staging)
{
    Backend *backend = &staging->gpu->interface;
    Event filled = backend->event_record(backend, staging->stream);
    backend_wait_event(backend, staging->released);
    staging->released = filled;
    staging->current = !staging->current;
    staging->bytes_used = 0;
    staging->downloads_used = 0;
}

/* Returns pinned memory for up to BUFFER_BYTES. */
static char *staging_alloc(Staging *staging, int64_t bytes)
{
    if (staging->bytes_used + bytes > BUFFER_BYTES || staging->downloads_used == DOWNLOADS_PER_BUFFER)
        buffers_swap(staging);
    char *memory = staging->memory + (int64_t)staging->current * BUFFER_BYTES + staging->bytes_used;
    staging->bytes_used += round_up(bytes, COPY_ALIGNMENT);
    return memory;
}

void staging_upload(Staging *staging, void *device, const void *host, int64_t bytes)
{
    for (int64_t done = 0; done < bytes; done += BUFFER_BYTES) {
        int64_t chunk = min_i64(BUFFER_BYTES, bytes - done);
        char *pinned = staging_alloc(staging, chunk);
        memcpy(pinned, (const char *)host + done, (size_t)chunk);
        gpu_check(cudaMemcpyAsync((char *)device + done, pinned, (size_t)chunk, cudaMemcpyHostToDevice,
                                  staging->gpu->streams[staging->stream]),
                  "receiving a copy");
    }
}

void staging_download(Staging *staging, void *host, const void *device, int64_t bytes)
{
    for (int64_t done = 0; done < bytes; done += BUFFER_BYTES) {
        int64_t chunk = min_i64(BUFFER_BYTES, bytes - done);
        char *pinned = staging_alloc(staging, chunk);
        gpu_check(cudaMemcpyAsync(pinned, (const char *)device + done, (size_t)chunk, cudaMemcpyDeviceToHost,
                                  staging->gpu->streams[staging->stream]),
                  "giving a copy");
        staging->downloads_used++;
        pthread_mutex_lock(&staging->mutex);
        ASSERT(staging->started - staging->delivered < DOWNLOAD_SLOTS);
        staging->downloads[staging->started++ % DOWNLOAD_SLOTS] =
            (Download){.to = (char *)host + done, .from = pinned, .bytes = chunk, .after = staging->recorded};
        pthread_mutex_unlock(&staging->mutex);
    }
}

void staging_note_recorded(Staging *staging, Event event)
{
    pthread_mutex_lock(&staging->mutex);
    staging->recorded = event.position;
    pthread_mutex_unlock(&staging->mutex);
}

void staging_note_reached(Staging *staging, Event event)
{
    pthread_mutex_lock(&staging->mutex);
    for (; staging->delivered < staging->started; staging->delivered++) {
        const Download *download = &staging->downloads[staging->delivered % DOWNLOAD_SLOTS];
        if (download->after >= event.position)
            break;
        memcpy(download->to, download->from, (size_t)download->bytes);
    }
    pthread_mutex_unlock(&staging->mutex);
}
