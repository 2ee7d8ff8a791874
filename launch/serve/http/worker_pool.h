/* A few threads for what would hold up the event loop: reading JSON, templates, tokenizing, and writing long answers.
 */
#pragma once

#include "core/memory/pool.h"

typedef struct WorkerPool WorkerPool;

typedef struct WorkerTask {
    void (*run)(void *context);
    void *context;
    struct WorkerTask *next;
} WorkerTask;

/* Freeing the pool waits for the chores that were given. */
WorkerPool *worker_pool_open(Pool *pool);

/* Chores start in turn. Each must stand until it has started. */
void worker_pool_submit(WorkerPool *workers, WorkerTask *chore);
