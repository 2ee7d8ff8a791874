/* Work stealing for large tasks. Each thread starts on its own share, which covers the rows that it has in cache
 * from the kernel before, and then takes tasks from the others' shares. */
#pragma once

#include "kernels/cpu/common/vector.h"

enum { MAX_SHARES = 64 };

typedef struct {
    int workers; /* the threads below this number take part; libgomp would end the rest if the team shrank */
    int count;   /* of shares */
    struct {
        _Alignas(CACHE_LINE_FLOATS * sizeof(float)) int64_t next;
        int64_t end;
    } shares[MAX_SHARES];
} Tasks;

static inline void tasks_init(Tasks *tasks, int64_t count, int threads)
{
    tasks->workers = (int)min_i64(threads, count);
    tasks->count = (int)min_i64(tasks->workers, MAX_SHARES);
    for (int i = 0; i < tasks->count; i++) {
        Range share = range_split(count, tasks->count, i);
        tasks->shares[i].next = share.first;
        tasks->shares[i].end = range_end(share);
    }
}

/* Returns the calling thread's next task, or -1 once none is left. */
static inline int64_t tasks_next(Tasks *tasks)
{
    if (omp_get_thread_num() >= tasks->workers)
        return -1;
    int own = omp_get_thread_num() * tasks->count / tasks->workers;
    for (int i = 0; i < tasks->count; i++) {
        int share = (own + i) % tasks->count;
        int64_t task = __atomic_fetch_add(&tasks->shares[share].next, 1, __ATOMIC_RELAXED);
        if (task < tasks->shares[share].end)
            return task;
    }
    return -1;
}

/* Runs the next statement for each task from 0 to below `count`. Use it once in a scope. */
#define FOR_TASKS(task, backend, count)                  \
    Tasks tasks;                                         \
    tasks_init(&tasks, count, (backend)->threads);       \
    PRAGMA(omp parallel num_threads((backend)->threads)) \
    for (int64_t task; ((task) = tasks_next(&tasks)) >= 0;)
