/* Runs the programs as a user would, in the test's own folder. */
#pragma once

#include <sys/types.h>

#include "tests/support/suite.h"

#define MODELS SOURCE_FOLDER "/tests/fixtures/models"

/* Goes before the settings of tests/support/faulty_disk.c and a command. */
#define ON_FAULTY_DISK "env LD_PRELOAD='" FAULTY_DISK "' ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0 "

/* Enters a folder with recipe.yaml, a small run of two stages (6 and 4 steps) into "run", and its text.txt. */
void shell_enter(void);
#define SHELL_SUITE(name) TestSuite(name, .init = shell_enter, .fini = suite_leave, .timeout = 600)

/* Later commands find these GPUs, such as "0,1", in the emulator. */
void shell_emulate_gpus(const char *devices);

typedef struct {
    pid_t process;
    const char *command;
    int status; /* 128 plus the signal, if one ended it */
    const char *out, *err;
} ShellRun;

/* A line for sh, with the built programs on the path. */
PRINTF_LIKE(1) ShellRun shell_run(const char *format, ...);

/* The same, but it must succeed. */
PRINTF_LIKE(1) ShellRun shell_ok(const char *format, ...);

/* Starts it in the background. After "exec", the run's process is the command itself. */
ShellRun shell_start(const char *command);
void shell_finish(ShellRun *run);

/* Returns once the file holds at least one byte. */
void file_wait(const char *path);

/* Returns once the run's metrics have so many lines, and gives how many they have. */
int steps_wait(const char *run, int steps);

/* `message` must be on standard error exactly once. */
void expect_exit(ShellRun run, int status, const char *message);

json_t *json_parse_or_fail(const char *text);
json_t *json_read_or_fail(const char *path);

/* The value at a dotted path, which must exist. */
json_t *json_at(json_t *value, const char *path);

/* The lines of a run's metrics.jsonl, without their timings. */
json_t *run_metrics(const char *run);

/* A run has so many steps, with the losses that transformers had for the stored model in the folder `family`. */
void expect_losses(const char *run, const char *family, size_t steps);

/* The names in a folder, joined by spaces. */
const char *folder_listing(const char *folder);

#define INTEGER_AT(value, path) json_integer_value(json_at(value, path))
#define NUMBER_AT(value, path) json_number_value(json_at(value, path))
#define TEXT_AT(value, path) json_string_value(json_at(value, path))
