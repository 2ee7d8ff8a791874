/* The options that all programs share, subcommands, --help, and the start and the end of a process. */
#include "launch/common/program.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/number.h"
#include "core/text.h"
#include "core/version.h"
#include "models/weights/hub/settings.h"
#include "parallel/launcher.h"

typedef struct {
    bool json, help, version;
} GeneralOptions;

typedef struct {
    DeviceOptions devices;
    double timeout;
} ComputeOptions;

static const Field general_options[] = {
    {FIELD("--json", FIELD_BOOLEAN, offsetof(GeneralOptions, json)), .help = "print the result as one JSON document"},
    {FIELD("--help", FIELD_BOOLEAN, offsetof(GeneralOptions, help)), .help = "print this help"},
    {FIELD("--version", FIELD_BOOLEAN, offsetof(GeneralOptions, version)), .help = "print the version"},
    {0},
};

static const Field compute_options[] = {
    {FIELD("--device", FIELD_CHOICE, offsetof(ComputeOptions, devices.device)), .choices = device_names,
     .metavar = "NAME", .help = "where to compute"},
    {FIELD("--kernels", FIELD_CHOICE, offsetof(ComputeOptions, devices.kernels)), .choices = kernel_set_names,
     .metavar = "NAME", .help = "the CPU kernels"},
    {FIELD("--threads", FIELD_AUTO, offsetof(ComputeOptions, devices.threads)), .min = 1, .max = MAX_THREADS,
     .metavar = "N", .help = "threads in each rank (default: its share of the cores)"},
    {FIELD("--share-gpu", FIELD_BOOLEAN, offsetof(ComputeOptions, devices.share_gpu)),
     .help = "let ranks beyond a host's GPUs share them, in place of sleeping"},
    {FIELD("--collectives", FIELD_CHOICE, offsetof(ComputeOptions, devices.collectives)), .choices = collectives_names,
     .metavar = "NAME", .help = "how GPUs exchange data"},
    {FIELD("--cuda-libraries", FIELD_STRING, offsetof(ComputeOptions, devices.cuda_libraries)), .metavar = "FOLDERS",
     .help = "where cuBLAS and NCCL are, joined by colons (default: MINX_CUDA_LIBRARIES, then the system's)"},
    {FIELD("--timeout", FIELD_REAL, offsetof(ComputeOptions, timeout)), .default_value = "600", .min = 0.1, .max = 1e9,
     .metavar = "SECONDS", .help = "how long a rank waits for another before the job fails"},
    {0},
};

static void help_print(const Program *program, const Session *session, const OptionGroup *groups, int group_count)
{
    session_print_lines(session, text_of(pool_format(session->pool, "Usage: %s %s\n\n%s\n\n", program->name,
                                                     program->usage, program->summary)));
    if (program->commands) {
        for (const Program *const *command = program->commands; *command; command++) {
            int first_line = (int)strcspn((*command)->summary, "\n");
            session_print(session, "  %-12s%.*s\n", (*command)->name, first_line, (*command)->summary);
        }
        session_print(session, "\n");
    }
    if (session->world->rank == 0)
        options_print_help(stdout, groups, group_count);
    session_print(session, "\nExamples:\n");
    session_print_lines(session, text_of(program->examples));
}

/* A rank that has no device sleeps until the end. If it died of a signal meant for all, it would take the working ranks
 * with it before they had saved. */
static void stop_signals_ignore(void)
{
    signal(SIGTERM, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    signal(SIGUSR1, SIG_IGN);
}

static const Program *command_find(const Program *program, const char *name)
{
    for (const Program *const *command = program->commands; command && *command; command++)
        if (strcmp(name, (*command)->name) == 0)
            return *command;
    return NULL;
}

/* Returns the subcommand that an argument names, and removes that argument. Without one it returns the program. */
static const Program *command_choose(Pool *pool, const Program *program, StringList *arguments)
{
    for (int i = 0; i < arguments->count; i++) {
        const Program *command = command_find(program, arguments->items[i]);
        if (!command)
            continue;
        Program *chosen = POOL_NEW(pool, Program, 1);
        *chosen = *command;
        chosen->name = program->name;
        chosen->usage = pool_format(pool, "%s %s", command->name, command->usage);
        arguments->count--;
        memmove(&arguments->items[i], &arguments->items[i + 1], (size_t)(arguments->count - i) * sizeof(const char *));
        return chosen;
    }
    return program;
}

static bool command_fail(Pool *pool, const Program *program, const char *asked, Error *error)
{
    StringList names = {0};
    for (const Program *const *command = program->commands; *command; command++)
        POOL_APPEND(pool, names.items, names.count, (*command)->name);
    if (!asked)
        return FAIL_INPUT(error, "COMMAND is missing; use %s", string_list_format(pool, names));
    return FAIL_INPUT(error, "there is no command '%s'; use %s", asked, string_list_format(pool, names));
}

static bool program_run(const Program *program, World *world, Session *session, StringList arguments, Error *error)
{
    program = command_choose(session->pool, program, &arguments);
    if (program->commands && arguments.count && arguments.items[0][0] != '-')
        return command_fail(session->pool, program, arguments.items[0], error);
    GeneralOptions general = {0};
    ComputeOptions compute = {0};
    void *settings = pool_alloc(session->pool, 1, program->settings_size);
    static const Field no_options[] = {{0}};
    OptionGroup groups[] = {{program->options ? program->options : no_options, settings, &session->given_options},
                            {program->needs_device ? compute_options : no_options, &compute},
                            {general_options, &general}};
    if (!world_all_ok(world, options_parse(session->pool, arguments, groups, COUNT_OF(groups), error), error))
        return false;
    if (general.help)
        help_print(program, session, groups, COUNT_OF(groups));
    else if (general.version)
        session_print(session, "%s %s\n", program->name, MINX_VERSION);
    if (general.help || general.version)
        return true;
    if (program->commands)
        return command_fail(session->pool, program, NULL, error);

    session->json = general.json;
    session->devices = compute.devices;
    if (!world_all_ok(world, options_check_required(groups, COUNT_OF(groups), error), error))
        return false;
    if (!program->needs_device)
        return program->run(session, settings, error);
    world_set_timeout(world, program->name, compute.timeout);
    if (!devices_open(world, session->log, &compute.devices, &session->backend, error))
        return false;
    if (session->backend)
        return program->run(session, settings, error);
    stop_signals_ignore();
    return true;
}

/* A file that took the number of a closed standard stream would get that stream's text. */
static void closed_streams_fill(void)
{
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            exit(ERROR_FAILED);
}

int program_main(const Program *program, int argc, char **argv)
{
    closed_streams_fill();
    /* A file-size limit then fails a write as a full disk does, with a message. */
    signal(SIGXFSZ, SIG_IGN);

    World world = world_open();
    hub_settings_broadcast(&world);
    Pool pool = {0};
    Log log = {.program = program->name, .enabled = world.rank == 0, .terminal = launcher_shows_terminal()};
    Session session = {
        .pool = &pool, .log = &log, .world = &world, .prints_to_terminal = launcher_reaches_terminal(STDOUT_FILENO)};
    Error error = {0};
    bool ok = program_run(program, &world, &session, (StringList){(const char **)argv + 1, argc - 1}, &error);
    if ((fflush(stdout) != 0 || ferror(stdout)) && ok)
        ok = FAIL_RUN(&error, "cannot write the result: %s", strerror(errno));
    if (!ok)
        log_notice(&log, "%s", error.message);
    pool_free(&pool);
    backend_close(session.backend);
    world_close(&world);
    return ok ? 0 : (int)error.kind;
}
