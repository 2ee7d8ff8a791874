/* The commands of minx-data, each in the file of its name. */
#pragma once

#include "launch/common/program.h"

typedef struct {
    const char *command;
    const char *subject; /* a recipe or a model */
    const char *file;
    Names overrides;
    int64_t step, threads;
} DataSettings;

MUST_CHECK bool batch_show(const Session *session, const DataSettings *settings, Error *error);
MUST_CHECK bool prepare(const Session *session, const DataSettings *settings, Error *error);
MUST_CHECK bool tokenize(const Session *session, const DataSettings *settings, Error *error);
