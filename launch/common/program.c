#include "launch/common/program.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "core/json.h"
#include "core/number.h"
#include "core/version.h"
#include "parallel/launcher.h"

enum { MOST_THREADS = 1024 };

typedef struct {
    bool json, help, version;
} General;

typedef struct {
    DeviceChoice device;
    KernelChoice kernels;
    int64_t threads;
    double timeout;
} Compute;

static const Field general_options[] = {
    {"--json", FIELD_BOOLEAN, offsetof(General, json), .help = "print the result as one JSON document"},
    {"--help", FIELD_BOOLEAN, offsetof(General, help), .help = "print this help"},
    {"--version", FIELD_BOOLEAN, offsetof(General, version), .help = "print the version"},
    {0},
};

static const Field compute_options[] = {
    {"--device", FIELD_CHOICE, offsetof(Compute, device), .choices = device_names, .placeholder = "NAME",
     .help = "where to compute"},
    {"--kernels", FIELD_CHOICE, offsetof(Compute, kernels), .choices = kernel_set_names, .placeholder = "NAME",
     .help = "the CPU kernels"},
    {"--threads", FIELD_AUTO, offsetof(Compute, threads), .least = 1, .most = MOST_THREADS, .placeholder = "N",
     .help = "threads in each rank (default: its share of the cores)"},
    {"--timeout", FIELD_REAL, offsetof(Compute, timeout), .fallback = "600", .least = 0.1, .most = 1e9,
     .placeholder = "SECONDS", .help = "how long a rank waits for another before the job fails"},
    {0},
};

void session_print(const Session *session, const char *format, ...)
{
    if (session->world->rank != 0)
        return;
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
}

void session_print_json(const Session *session, json_t *result)
{
    Pool pool = {0};
    session_print(session, "%s\n", json_format(&pool, json_own(&pool, result), 0));
    pool_free(&pool);
}

static void help_print(const Program *program, const Session *session, const OptionGroup *groups, int group_count)
{
    session_print(session, "Usage: %s %s\n\n%s\n\n", program->name, program->usage, program->summary);
    if (session->world->rank == 0)
        options_describe(stdout, groups, group_count);
    session_print(session, "\nExamples:\n%s", program->examples);
}

static int threads_choose(const Compute *compute, const World *world)
{
    const char *variable = getenv("OMP_NUM_THREADS");
    int64_t threads = compute->threads;
    if (threads == AUTOMATIC && !(variable && number_parse_integer(variable, &threads) && threads >= 1))
        threads = world->threads;
    return (int)min_i64(threads, MOST_THREADS);
}

static bool program_run(const Program *program, Session *session, Names arguments, Error *error)
{
    const World *world = session->world;
    General general = {0};
    Compute compute = {0};
    void *settings = pool_take(session->pool, 1, program->settings_size);
    static const Field no_options[] = {{0}};
    OptionGroup groups[] = {{program->options, settings},
                            {program->computes ? compute_options : no_options, &compute},
                            {general_options, &general}};
    if (!world_agree(world, options_parse(session->pool, arguments, groups, COUNT_OF(groups), error), error))
        return false;
    if (general.help)
        help_print(program, session, groups, COUNT_OF(groups));
    else if (general.version)
        session_print(session, "%s %s\n", program->name, MINX_VERSION);
    if (general.help || general.version)
        return true;

    session->json = general.json;
    if (program->computes && world->transport)
        transport_set_deadline(world->transport, program->name, compute.timeout);
    bool ready = options_check_required(groups, COUNT_OF(groups), error) &&
                 (!program->computes || backend_open(compute.device, compute.kernels, threads_choose(&compute, world),
                                                     &session->backend, error));
    return world_agree(world, ready, error) && program->run(session, settings, error);
}

int program_main(const Program *program, int argc, char **argv)
{
    /* A file-size limit then fails a write as a full disk does, with a message. */
    signal(SIGXFSZ, SIG_IGN);

    World world = world_open();
    Pool pool = {0};
    Log log = {program->name, .enabled = world.rank == 0, .terminal = launcher_shows_terminal()};
    Session session = {&pool, &log, .world = &world};
    Error error = {0};
    bool ok = program_run(program, &session, (Names){(const char **)argv + 1, argc - 1}, &error);
    if ((fflush(stdout) != 0 || ferror(stdout)) && ok)
        ok = FAIL_RUN(&error, "cannot write the result: %s", strerror(errno));
    if (!ok)
        log_notice(&log, "%s", error.message);
    pool_free(&pool);
    backend_close(session.backend);
    world_close(&world);
    return ok ? 0 : (int)error.kind;
}
