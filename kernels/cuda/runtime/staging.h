/* Pinned staging buffers. A copy from or to pageable memory makes the host wait for the stream, with no timeout, so
 * every copy passes through pinned memory. A stream has two buffers: one is being filled while the device works
 * through the other. */
#pragma once

#include "kernels/cuda/cuda.h"

typedef struct Staging Staging;

/* Returns NULL if no pinned memory can be allocated. */
Staging *staging_open(Gpu *gpu, Stream stream);
void staging_close(Staging *staging);

/* One thread makes a stream's copies. It waits only if it has got a whole buffer ahead of the device. */
void staging_upload(Staging *staging, void *device, const void *host, int64_t bytes);
void staging_download(Staging *staging, void *host, const void *device, int64_t bytes);

/* Any thread may call these as the stream's events are recorded and reached. A download is handed to its destination
 * once a later event has been reached. */
void staging_note_recorded(Staging *staging, Event event);
void staging_note_reached(Staging *staging, Event event);
