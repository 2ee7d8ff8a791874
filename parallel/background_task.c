/* Runs a background task on a thread of low scheduling priority. */
#include "parallel/background_task.h"

#include <sched.h>

static void task_run(BackgroundTask *task)
{
    task->failed = !task->work(task->context, &task->error);
    task->running = false;
}

static void *thread_run(void *task)
{
    /* A SCHED_BATCH thread that wakes up does not take a core from one that computes. */
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &(struct sched_param){0});
    task_run(task);
    return NULL;
}

void background_task_start(BackgroundTask *task, bool (*work)(void *context, Error *error), void *context)
{
    ASSERT(!task->work);
    *task = (BackgroundTask){.work = work, .context = context, .running = true};
    task->has_thread = pthread_create(&task->thread, NULL, thread_run, task) == 0;
    if (!task->has_thread)
        task_run(task);
}

bool background_task_is_done(const BackgroundTask *task)
{
    return !task->running;
}

bool background_task_wait(BackgroundTask *task, Error *error)
{
    if (task->has_thread)
        pthread_join(task->thread, NULL);
    bool ok = !task->failed;
    if (!ok)
        *error = task->error;
    *task = (BackgroundTask){0};
    return ok;
}
