#include "launch/serve/http/worker_pool.h"

#include <pthread.h>

enum { WORKER_COUNT = 4, STACK_BYTES = 8 * MIB };

struct WorkerPool {
    pthread_mutex_t mutex;
    pthread_cond_t news;
    WorkerTask *first, **end;
    bool closing;
    pthread_t threads[WORKER_COUNT];
};

/* NULL once all is over. */
static WorkerTask *chore_await(WorkerPool *workers)
{
    pthread_mutex_lock(&workers->mutex);
    while (!workers->first && !workers->closing)
        pthread_cond_wait(&workers->news, &workers->mutex);
    WorkerTask *chore = workers->first;
    workers->first = chore ? chore->next : NULL;
    workers->end = workers->first ? workers->end : &workers->first;
    pthread_mutex_unlock(&workers->mutex);
    return chore;
}

static void *worker_run(void *workers)
{
    for (WorkerTask *chore; (chore = chore_await(workers));)
        chore->run(chore->context);
    return NULL;
}

static void workers_close(void *object)
{
    WorkerPool *workers = object;
    pthread_mutex_lock(&workers->mutex);
    workers->closing = true;
    pthread_cond_broadcast(&workers->news);
    pthread_mutex_unlock(&workers->mutex);
    for (int i = 0; i < WORKER_COUNT; i++)
        pthread_join(workers->threads[i], NULL);
}

WorkerPool *worker_pool_open(Pool *pool)
{
    WorkerPool *workers = POOL_NEW(pool, WorkerPool, 1);
    *workers =
        (WorkerPool){.mutex = PTHREAD_MUTEX_INITIALIZER, .news = PTHREAD_COND_INITIALIZER, .end = &workers->first};
    pthread_attr_t attributes;
    ASSERT(pthread_attr_init(&attributes) == 0 && pthread_attr_setstacksize(&attributes, STACK_BYTES) == 0);
    for (int i = 0; i < WORKER_COUNT; i++)
        ASSERT(pthread_create(&workers->threads[i], &attributes, worker_run, workers) == 0);
    pthread_attr_destroy(&attributes);
    pool_defer(pool, workers_close, workers);
    return workers;
}

void worker_pool_submit(WorkerPool *workers, WorkerTask *chore)
{
    chore->next = NULL;
    pthread_mutex_lock(&workers->mutex);
    *workers->end = chore;
    workers->end = &chore->next;
    pthread_cond_signal(&workers->news);
    pthread_mutex_unlock(&workers->mutex);
}
