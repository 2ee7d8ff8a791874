/* A piece of work on a thread of its own, such as an async checkpoint save. The work must make no MPI call. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "core/error.h"

/* A zeroed task is done, and has succeeded. */
typedef struct {
    bool (*work)(void *context, Error *error);
    void *context;
    pthread_t thread;
    bool has_thread, failed;
    atomic_bool running;
    Error error;
} BackgroundTask;

/* If no thread can be created, the work is done before this returns. Wait for a task before starting it again. */
void background_task_start(BackgroundTask *task, bool (*work)(void *context, Error *error), void *context);

bool background_task_is_done(const BackgroundTask *task);

/* Returns the work's result, and leaves the task zeroed. */
MUST_CHECK bool background_task_wait(BackgroundTask *task, Error *error);
