#include <errno.h>
#include <string.h>

#include "kernels/check/check.h"
#include "tests/recorder/driver/driver.h"
#include "tests/recorder/recorder.h"

/* The linker sends the start-up check here, since kernels that do not run cannot pass it. */
// NOLINTBEGIN(bugprone-reserved-identifier): the name is the linker's
__typeof__(kernels_check_at_startup) __wrap_kernels_check_at_startup;
bool __wrap_kernels_check_at_startup(Backend *backend, bool fast, const KernelUsage *usage, Error *error)
{
    return true;
}
// NOLINTEND(bugprone-reserved-identifier)

static KernelTable module_kernels;

static void operator_note(const char *name, Tensor subject)
{
    recorder_note("operator", ", \"name\": \"%s\", \"bytes\": %lld", name,
                  (long long)tensor_numel(subject) * dtype_size(subject.dtype));
}

#define KERNEL_ANNOUNCER(name, Args, subject, operator_name, ...)   \
    static void announce_##name(Backend *backend, const Args *args) \
    {                                                               \
        operator_note(operator_name, args->subject);                \
        module_kernels.name(backend, args);                         \
    }
KERNEL_LIST(KERNEL_ANNOUNCER)

/* A copy that picks rows moves only those. */
static void announce_rows_copy(Backend *backend, const CopyArgs *args)
{
    Tensor moved = args->from;
    moved.rows = args->from_rows.data ? args->from_rows.rows : moved.rows;
    operator_note("copy", moved);
    module_kernels.copy(backend, args);
}

bool recording_start(const Session *session, const char *path, int64_t rank, Error *error)
{
#define KERNEL_REPLACE(name, Args, subject, ...) session->backend->kernels.name = announce_##name;
    module_kernels = session->backend->kernels;
    KERNEL_LIST(KERNEL_REPLACE)
    session->backend->kernels.copy = announce_rows_copy;
    /* It stays open until the process ends, since closing the backend makes calls too. */
    FILE *trace = session->world->rank == rank ? fopen(path, "w") : NULL;
    bool ok = trace || session->world->rank != rank || FAIL_RUN(error, "cannot write %s: %s", path, strerror(errno));
    recorder_start(trace);
    return world_all_ok(session->world, ok, error);
}

void recording_mark(void)
{
    recorder_note("mark", "%s", "");
}

void recording_state(const char *name, int64_t value)
{
    recorder_note("fact", ", \"name\": \"%s\", \"value\": %lld", name, (long long)value);
}

int main(int argc, char **argv)
{
    static const Program *const commands[] = {&train_command, &decode_command, NULL};
    static const Program program = {
        .name = "recorder-driver",
        .usage = "COMMAND [OPTION]...",
        .summary = "Writes the calls that a step makes to CUDA, cuBLASLt and NCCL. tests/recorder/run.sh starts it.",
        .examples = "  recorder-driver train trace.jsonl recipes/llama-1b.yaml --set curriculum.0.batch_size=4\n",
        .commands = commands,
    };
    return program_main(&program, argc, argv);
}
