/* Runs the programs as a user would, in the test's own folder. */
#pragma once

#include <sys/types.h>

#include "tests/support/suite.h"

#define MODELS SOURCE_FOLDER "/tests/fixtures/models"

/* Put this before the settings of tests/support/faulty_disk.c and a command, to inject disk faults into that
 * command. */
#define ON_FAULTY_DISK "env LD_PRELOAD='" FAULTY_DISK "' ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0 "

/* Enters a new folder with recipe.yaml and its text.txt. The recipe trains a small Llama in two curriculum stages, of 6
 * and 4 steps, into "run". */
void shell_enter(void);
#define SHELL_SUITE(name) TestSuite(name, .init = shell_enter, .fini = suite_leave, .timeout = 600)

/* Makes later commands find these GPUs, such as "0,1", in the CUDA emulator. */
void shell_emulate_gpus(const char *devices);

typedef struct {
    pid_t process;
    const char *command;
    int status;            /* 128 plus the signal, if one ended it */
    const char *out, *err; /* all of standard output and standard error, once it has finished */
} ShellRun;

/* Runs a line in sh, with the built programs on the path, and waits for it. */
PRINTF_LIKE(1) ShellRun shell_run(const char *format, ...);

/* Does the same, and asserts that the status is 0. */
PRINTF_LIKE(1) ShellRun shell_ok(const char *format, ...);

/* Starts a line in the background. If it begins with "exec", `process` is the command itself and not a shell. */
ShellRun shell_start(const char *command);
void shell_finish(ShellRun *run);

/* Waits until the file holds at least one byte. */
void file_wait(const char *path);

/* Waits until the run's metrics have at least so many lines, and returns how many they have. */
int steps_wait(const char *run, int steps);

/* Expects this status, and `message` on standard error exactly once. */
void expect_exit(ShellRun run, int status, const char *message);

json_t *json_parse_or_fail(const char *text);
json_t *json_read_or_fail(const char *path);

/* Returns the value at a dotted path, such as "choices.0.text", which must exist. */
json_t *json_at(json_t *value, const char *path);

/* Returns the lines of a run's metrics.jsonl as an array, without their timings. */
json_t *run_metrics(const char *run);

/* Expects a run to have so many steps, with the losses that transformers had for the fixture in the folder `family`. */
void expect_losses(const char *run, const char *family, size_t steps);

/* Returns the names in a folder, joined by spaces. */
const char *folder_listing(const char *folder);

#define INTEGER_AT(value, path) json_integer_value(json_at(value, path))
#define NUMBER_AT(value, path) json_number_value(json_at(value, path))
#define TEXT_AT(value, path) json_string_value(json_at(value, path))
