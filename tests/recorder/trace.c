#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>

#include "tests/recorder/recorder.h"

static FILE *_Atomic trace;
static pthread_t host_thread;
static atomic_bool has_work;

void recorder_start(FILE *file)
{
    host_thread = pthread_self();
    trace = file;
}

static void line_write(const char *call, const char *format, va_list members)
{
    FILE *file = trace;
    if (!file)
        return;
    flockfile(file);
    fprintf(file, "{\"call\": \"%s\"", call);
    vfprintf(file, format, members);
    fputs("}\n", file);
    funlockfile(file);
}

void recorder_note(const char *call, const char *format, ...)
{
    va_list members;
    va_start(members, format);
    line_write(call, format, members);
    va_end(members);
}

void recorder_enqueue(const char *call, const char *format, ...)
{
    va_list members;
    va_start(members, format);
    line_write(call, format, members);
    va_end(members);
    has_work = true;
}

void recorder_wait(void)
{
    if (trace && pthread_equal(pthread_self(), host_thread) && atomic_exchange(&has_work, false))
        recorder_note("wait", "%s", "");
}
