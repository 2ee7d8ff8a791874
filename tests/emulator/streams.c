/* Streams that do only the work that something is waiting for, as late as they may, so that a missing wait shows. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/emulator/emulator.h"

/* An event advances its stream only once it has been queried this often, so that a single query is no wait. */
enum { IDLE_QUERIES = 8 };

struct EmulatedEvent {
    cudaStream_t stream; /* NULL until it is recorded */
    int64_t position;
    int asked;
};

typedef struct Task {
    struct Task *next;
    struct EmulatedEvent after;
    bool (*run)(void *data);
    void *data;
} Task;

struct EmulatedStream {
    cudaStream_t older;
    Task *first, *last;
    int64_t given, done;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static cudaStream_t newest;
static _Thread_local bool launched;
static _Thread_local int64_t waits;

static void task_add(cudaStream_t stream, Task task)
{
    emulator_device();
    REQUIRE(stream, "work goes to the default stream, which waits for no other");
    Task *kept = malloc(sizeof *kept);
    *kept = task;
    pthread_mutex_lock(&mutex);
    if (stream->first)
        stream->last->next = kept;
    else
        stream->first = kept;
    stream->last = kept;
    stream->given++;
    pthread_mutex_unlock(&mutex);
}

void emulator_enqueue(cudaStream_t stream, bool (*run)(void *data), void *data)
{
    task_add(stream, (Task){.run = run, .data = data});
}

static bool stream_pull(cudaStream_t stream, int64_t position)
{
    for (; stream->done < position; stream->done++) {
        Task *task = stream->first;
        if (task->run ? !task->run(task->data) : !stream_pull(task->after.stream, task->after.position))
            return false;
        stream->first = task->next;
        free(task->data);
        free(task);
    }
    return true;
}

/* Runs a stream up to a position, or with INT64_MAX to the end of what it has been given. Returns whether it got
 * there. */
static bool stream_reach(cudaStream_t stream, int64_t position)
{
    pthread_mutex_lock(&mutex);
    position = position < stream->given ? position : stream->given;
    bool reached = stream->done >= position;
    if (!reached) {
        emulator_memory_open(true);
        reached = stream_pull(stream, position);
        emulator_memory_open(false);
    }
    pthread_mutex_unlock(&mutex);
    if (!reached)
        usleep(50);
    return reached;
}

void emulator_stream_advance(cudaStream_t stream)
{
    stream_reach(stream, INT64_MAX);
}

void emulator_note_launch(void)
{
    launched = true;
}

static void wait_note(void)
{
    emulator_device();
    waits += launched;
    launched = false;
}

int64_t emulator_waits(void)
{
    return waits;
}

void emulator_block_on(cudaStream_t stream)
{
    wait_note();
    for (cudaStream_t each = newest; each; each = each->older)
        while ((!stream || each == stream) && !stream_reach(each, INT64_MAX))
            continue;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest)
{
    *least = 0;
    *greatest = -5;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority)
{
    REQUIRE(flags == cudaStreamNonBlocking, "a stream would wait for the default one");
    *stream = calloc(1, sizeof **stream);
    (*stream)->older = newest;
    newest = *stream;
    return cudaSuccess;
}

/* Its memory stays, for events that still name it. */
cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    emulator_block_on(stream);
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    *event = calloc(1, sizeof **event);
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    free(event);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    pthread_mutex_lock(&mutex);
    *event = (struct EmulatedEvent){stream, stream->given};
    pthread_mutex_unlock(&mutex);
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    REQUIRE(event->stream && flags == 0, "a stream waits for an event that was never recorded");
    task_add(stream, (Task){.after = *event});
    return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    wait_note();
    pthread_mutex_lock(&mutex);
    REQUIRE(event->stream, "an event that was never recorded counts as reached");
    event->asked++;
    struct EmulatedEvent asked = *event;
    bool reached = asked.stream->done >= asked.position;
    pthread_mutex_unlock(&mutex);
    if (!reached && asked.asked > IDLE_QUERIES)
        reached = stream_reach(asked.stream, asked.position);
    return reached ? cudaSuccess : cudaErrorNotReady;
}
