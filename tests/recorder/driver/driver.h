/* Runs one step of training or of decoding on the recorder, with the code and the options of the programs. */
#pragma once

#include "launch/common/program.h"

extern const Program train_command, decode_command;

#define TRACE_ARGUMENT(Settings)                                                                                    \
    {                                                                                                               \
        FIELD("TRACE", FIELD_STRING, offsetof(Settings, trace)), .required = true, .help = "the file for the calls" \
    }

/* Collective. Starts one rank's trace, in which each operator's calls follow a line with its name. */
MUST_CHECK bool recording_start(const Session *session, const char *path, int64_t rank, Error *error);

/* The calls between the two marks are counted. */
void recording_mark(void);

/* Adds a count that only the engine knows. */
void recording_state(const char *name, int64_t value);
