/* The main function of every program. It parses the options, joins the other ranks, opens a device, runs the program,
 * and exits with one message and the right status. */
#pragma once

#include "core/config/options.h"
#include "core/log.h"
#include "parallel/devices.h"

/* What a running program has on one rank. */
typedef struct {
    Pool *pool; /* lasts until the program ends */
    Log *log;
    const World *world;
    Backend *backend; /* NULL for a program that needs no device */
    DeviceOptions devices;
    bool json;
    bool prints_to_terminal;
    StringList given_options; /* those of the program's own options that the command line has */
} Session;

typedef struct Program {
    const char *name;
    const char *usage;
    const char *summary;
    const char *examples;
    const Field *options;
    size_t settings_size;
    bool needs_device;
    /* Runs on every rank, and must fail on all of them or on none. */
    bool (*run)(const Session *session, const void *settings, Error *error);
    /* A program with subcommands has these in place of `options` and `run`. NULL ends the list. */
    const struct Program *const *commands;
} Program;

/* Returns the exit status. */
int program_main(const Program *program, int argc, char **argv);

/* Whether the command line has an option, such as "--top-k". */
bool session_has_option(const Session *session, const char *option);

/* Returns the session's ranks for work on the host, such as tokenizing, with the threads that --threads asks for. */
World session_host_world(const Session *session);

/* Results go to standard output, from rank 0 alone. Control characters in them are replaced, so that a name or a text
 * cannot command the terminal (text_sanitize). Here only the format can end a line, and its arguments cannot. */
PRINTF_LIKE(2) void session_print(const Session *session, const char *format, ...);

/* Prints a text, and keeps its line feeds and tabs. */
void session_print_lines(const Session *session, Text lines);

/* Prints a piece of a model's output, and flushes it. A file or a pipe gets it byte for byte. */
void session_print_generated(const Session *session, Text text);

/* Prints one line of JSON, and releases the reference. */
void session_print_json(const Session *session, json_t *result);

/* The same with jansson's flags. The caller keeps the reference. */
void session_print_json_as(const Session *session, const json_t *result, size_t flags);
