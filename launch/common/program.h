/* What every program does alike: options, help, joining the other ranks, opening a device, and leaving with one message
 * and the right status. */
#pragma once

#include "core/config/options.h"
#include "core/log.h"
#include "parallel/devices.h"

typedef struct {
    Pool *pool;
    Log *log;
    const World *world;
    Backend *backend; /* NULL for a program that does not compute */
    DeviceOptions devices;
    bool json;
    bool prints_to_terminal;
    StringList given_options; /* the keys of the program's own options that the arguments name */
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
    /* In place of options and `run`: programs of which an argument names one. A NULL ends the list. */
    const struct Program *const *commands;
} Program;

int program_main(const Program *program, int argc, char **argv);

bool session_has_option(const Session *session, const char *option);

/* The session's ranks for work on the host, such as tokenizing, with the threads that --threads asks for. */
World session_host_world(const Session *session);

/* Results go to standard output, from rank 0 alone, and what they quote cannot steer a terminal (text_sanitize). Only
 * the format can end a line. */
PRINTF_LIKE(2) void session_print(const Session *session, const char *format, ...);

/* For a text whose line feeds and tabs are its own. */
void session_print_lines(const Session *session, Text lines);

/* A piece of what a model writes, at once. A file or a pipe gets it byte for byte. */
void session_print_generated(const Session *session, Text reply);

/* Takes the reference. */
void session_print_json(const Session *session, json_t *result);

/* Leaves the reference, and takes jansson's flags. */
void session_print_json_as(const Session *session, const json_t *result, size_t flags);
