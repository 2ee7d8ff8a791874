#include "launch/common/program.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/config/json.h"
#include "core/number.h"
#include "core/text.h"
#include "core/version.h"
#include "models/weights/hub/settings.h"
#include "parallel/launcher.h"

typedef struct {
    bool json, help, version;
} General;

typedef struct {
    DeviceOptions devices;
    double timeout;
} Compute;

static const Field general_options[] = {
    {FIELD("--json", FIELD_BOOLEAN, offsetof(General, json)), .help = "print the result as one JSON document"},
    {FIELD("--help", FIELD_BOOLEAN, offsetof(General, help)), .help = "print this help"},
    {FIELD("--version", FIELD_BOOLEAN, offsetof(General, version)), .help = "print the version"},
    {0},
};

static const Field compute_options[] = {
    {FIELD("--device", FIELD_CHOICE, offsetof(Compute, devices.device)), .choices = device_names, .metavar = "NAME",
     .help = "where to compute"},
    {FIELD("--kernels", FIELD_CHOICE, offsetof(Compute, devices.kernels)), .choices = kernel_set_names,
     .metavar = "NAME", .help = "the CPU kernels"},
    {FIELD("--threads", FIELD_AUTO, offsetof(Compute, devices.threads)), .min = 1, .max = MAX_THREADS, .metavar = "N",
     .help = "threads in each rank (default: its share of the cores)"},
    {FIELD("--share-gpu", FIELD_BOOLEAN, offsetof(Compute, devices.share_gpu)),
     .help = "let ranks beyond a host's GPUs share them, in place of sleeping"},
    {FIELD("--collectives", FIELD_CHOICE, offsetof(Compute, devices.collectives)), .choices = collectives_names,
     .metavar = "NAME", .help = "how GPUs exchange data"},
    {FIELD("--cuda-libraries", FIELD_STRING, offsetof(Compute, devices.cuda_libraries)), .metavar = "FOLDERS",
     .help = "where cuBLAS and NCCL are, joined by colons (default: MINX_CUDA_LIBRARIES, then the system's)"},
    {FIELD("--timeout", FIELD_REAL, offsetof(Compute, timeout)), .default_value = "600", .min = 0.1, .max = 1e9,
     .metavar = "SECONDS", .help = "how long a rank waits for another before the job fails"},
    {0},
};

bool session_has_option(const Session *session, const char *option)
{
    return string_list_contains(session->given_options, option);
}

World session_host_world(const Session *session)
{
    World world = *session->world;
    world.threads = session->devices.threads ? (int)session->devices.threads : world.threads;
    return world;
}

static Text text_compose(Pool *pool, const char *format, va_list arguments)
{
    va_list copy;
    va_copy(copy, arguments);
    char *bytes = NULL;
    int size = vasprintf(&bytes, format, copy);
    va_end(copy);
    ASSERT(size >= 0);
    pool_defer(pool, free, bytes);
    return (Text){bytes, size};
}

/* Composed again from a format without its line feeds, a text keeps only those that came with the arguments. */
static void quoted_line_feeds_replace(Pool *pool, Text text, const char *format, va_list arguments)
{
    char *unbroken = pool_format(pool, "%s", format);
    for (char *at = unbroken; (at = strchr(at, '\n'));)
        *at = ' ';
    Text quoted = text_compose(pool, unbroken, arguments);
    for (int64_t at = 0; at < text.size; at++)
        if (quoted.bytes[at] == '\n')
            text.bytes[at] = '?';
}

void session_print(const Session *session, const char *format, ...)
{
    if (session->world->rank != 0)
        return;
    Pool pool = {0};
    va_list arguments;
    va_start(arguments, format);
    Text text = text_compose(&pool, format, arguments);
    if (memchr(text.bytes, '\n', (size_t)text.size))
        quoted_line_feeds_replace(&pool, text, format, arguments);
    va_end(arguments);
    fwrite(text.bytes, 1, (size_t)text_sanitize(text, "\n"), stdout);
    pool_free(&pool);
}

void session_print_lines(const Session *session, Text lines)
{
    Pool pool = {0};
    Text copy = text_copy(&pool, lines);
    if (session->world->rank == 0)
        fwrite(copy.bytes, 1, (size_t)text_sanitize(copy, "\n\t"), stdout);
    pool_free(&pool);
}

void session_print_generated(const Session *session, Text reply)
{
    if (session->prints_to_terminal)
        session_print_lines(session, reply);
    else if (session->world->rank == 0)
        fwrite(reply.bytes, 1, (size_t)reply.size, stdout);
    fflush(stdout);
}

void session_print_json_as(const Session *session, const json_t *result, size_t flags)
{
    Pool pool = {0};
    if (session->world->rank == 0)
        puts(text_sanitize_json(&pool, text_of(json_format(&pool, result, flags))));
    pool_free(&pool);
}

void session_print_json(const Session *session, json_t *result)
{
    session_print_json_as(session, result, 0);
    json_decref(result);
}

static void help_print(const Program *program, const Session *session, const OptionGroup *groups, int group_count)
{
    session_print_lines(session, text_of(pool_format(session->pool, "Usage: %s %s\n\n%s\n\n", program->name,
                                                     program->usage, program->summary)));
    for (const Program *const *command = program->commands; command && *command; command++)
        session_print(session, command[1] ? "  %-12s%.*s\n" : "  %-12s%.*s\n\n", (*command)->name,
                      (int)strcspn((*command)->summary, "\n"), (*command)->summary);
    if (session->world->rank == 0)
        options_print_help(stdout, groups, group_count);
    session_print(session, "\nExamples:\n");
    session_print_lines(session, text_of(program->examples));
}

/* A sleeping rank that died of a signal meant for all would take the working ones with it, before they had saved. */
static bool rank_sleep(void)
{
    signal(SIGTERM, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    signal(SIGUSR1, SIG_IGN);
    return true;
}

/* The command that the arguments name, as a program of its own, or the program itself. Its name leaves them. */
static const Program *command_choose(Pool *pool, const Program *program, StringList *arguments)
{
    for (int i = 0; i < arguments->count; i++)
        for (const Program *const *command = program->commands; command && *command; command++) {
            if (strcmp(arguments->items[i], (*command)->name) != 0)
                continue;
            Program *chosen = POOL_NEW(pool, Program, 1);
            *chosen = **command;
            chosen->name = program->name;
            chosen->usage = pool_format(pool, "%s %s", (*command)->name, (*command)->usage);
            for (arguments->count--; i < arguments->count; i++)
                arguments->items[i] = arguments->items[i + 1];
            return chosen;
        }
    return program;
}

static bool command_refuse(Pool *pool, const Program *program, const char *asked, Error *error)
{
    StringList names = {0};
    for (const Program *const *command = program->commands; *command; command++)
        POOL_APPEND(pool, names.items, names.count, (*command)->name);
    return asked ? FAIL_INPUT(error, "there is no command '%s'; use %s", asked, string_list_format(pool, names))
                 : FAIL_INPUT(error, "COMMAND is missing; use %s", string_list_format(pool, names));
}

static bool program_run(const Program *program, World *world, Session *session, StringList arguments, Error *error)
{
    program = command_choose(session->pool, program, &arguments);
    if (program->commands && arguments.count && arguments.items[0][0] != '-')
        return command_refuse(session->pool, program, arguments.items[0], error);
    General general = {0};
    Compute compute = {0};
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
        return command_refuse(session->pool, program, NULL, error);

    session->json = general.json;
    session->devices = compute.devices;
    if (!world_all_ok(world, options_check_required(groups, COUNT_OF(groups), error), error))
        return false;
    if (!program->needs_device)
        return program->run(session, settings, error);
    world_set_timeout(world, program->name, compute.timeout);
    return devices_open(world, session->log, &compute.devices, &session->backend, error) &&
           (session->backend ? program->run(session, settings, error) : rank_sleep());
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
