/* The commands of minx-data, each in the file of its name. */
#pragma once

#include "launch/common/program.h"

typedef struct {
    const char *command;
    const char *input; /* a recipe or a model */
    const char *file;
    StringList overrides;
    int64_t step, threads;
} DataSettings;

MUST_CHECK bool command_batch(const Session *session, const DataSettings *settings, Error *error);
MUST_CHECK bool command_prepare(const Session *session, const DataSettings *settings, Error *error);
MUST_CHECK bool command_tokenize(const Session *session, const DataSettings *settings, Error *error);
