/* A program of the user's that runs beside this one, with pipes for its standard input and output. It shares standard
 * error and no other descriptor. It dies with this process, however that ends, and so do its own children. */
#pragma once

#include <sys/types.h>

#include "core/io/file.h"

typedef struct {
    pid_t pid;
    int input, output; /* this process's ends of the pipes, which do not block */
} ChildProcess;

/* Starts `arguments`, which end with NULL, in `directory` and without a shell. Freeing the pool closes the program's
 * input, gives it a moment to exit, and kills it. */
MUST_CHECK bool child_process_start(Pool *pool, const char *const *arguments, const char *directory,
                                    ChildProcess **child, Error *error);

/* Waits up to `seconds` for it to end. Returns how it did, as in "exited with status 1", or NULL if it still runs. */
const char *child_process_ending(Pool *pool, const ChildProcess *child, double seconds);
