#include "launch/serve/http/worker_pool.h"

#include <pthread.h>

enum { WORKER_COUNT = 4, STACK_BYTES = 8 * MIB };

struct WorkerPool {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    STAILQ_HEAD(, WorkerTask) queue;
    bool closing;
    pthread_t threads[WORKER_COUNT];
};

/* Waits for a task. Returns NULL once the pool is closing and its queue is empty. */
static WorkerTask *worker_next_task(WorkerPool *workers)
{
    pthread_mutex_lock(&workers->mutex);
    while (STAILQ_EMPTY(&workers->queue) && !workers->closing)
        pthread_cond_wait(&workers->changed, &workers->mutex);
    WorkerTask *task = STAILQ_FIRST(&workers->queue);
    if (task)
        STAILQ_REMOVE_HEAD(&workers->queue, link);
    pthread_mutex_unlock(&workers->mutex);
    return task;
}

static void *worker_run(void *workers)
{
    for (WorkerTask *task = worker_next_task(workers); task; task = worker_next_task(workers))
        task->run(task->context);
    return NULL;
}

static void worker_pool_close(void *object)
{
    WorkerPool *workers = object;
    pthread_mutex_lock(&workers->mutex);
    workers->closing = true;
    pthread_cond_broadcast(&workers->changed);
    pthread_mutex_unlock(&workers->mutex);
    for (int i = 0; i < WORKER_COUNT; i++)
        pthread_join(workers->threads[i], NULL);
}

WorkerPool *worker_pool_open(Pool *pool)
{
    WorkerPool *workers = POOL_NEW(pool, WorkerPool, 1);
    *workers = (WorkerPool){.mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    STAILQ_INIT(&workers->queue);
    pthread_attr_t attributes;
    ASSERT(pthread_attr_init(&attributes) == 0 && pthread_attr_setstacksize(&attributes, STACK_BYTES) == 0);
    for (int i = 0; i < WORKER_COUNT; i++)
        ASSERT(pthread_create(&workers->threads[i], &attributes, worker_run, workers) == 0);
    pthread_attr_destroy(&attributes);
    pool_defer(pool, worker_pool_close, workers);
    return workers;
}

void worker_pool_submit(WorkerPool *workers, WorkerTask *task)
{
    pthread_mutex_lock(&workers->mutex);
    STAILQ_INSERT_TAIL(&workers->queue, task, link);
    pthread_cond_signal(&workers->changed);
    pthread_mutex_unlock(&workers->mutex);
}
