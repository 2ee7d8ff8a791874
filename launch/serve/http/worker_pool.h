/* A thread pool for work that would block the event loop: parsing JSON, rendering chat templates, tokenizing, and
 * writing long responses. */
#pragma once

#include <sys/queue.h>

#include "core/memory/pool.h"

typedef struct WorkerPool WorkerPool;

typedef struct WorkerTask {
    void (*run)(void *context);
    void *context;
    STAILQ_ENTRY(WorkerTask) link;
} WorkerTask;

/* Freeing `pool` waits for the tasks that have been submitted. */
WorkerPool *worker_pool_open(Pool *pool);

/* Tasks start in the order of their submission. Each must stay valid until it has started. */
void worker_pool_submit(WorkerPool *workers, WorkerTask *task);
