/* minx-audit kernels. Under mpirun each rank checks its own device. */
#pragma once

#include "launch/common/program.h"

typedef struct {
    const char *command;
    int64_t cases;
} AuditSettings;

MUST_CHECK bool kernels_audit(const Session *session, const AuditSettings *settings, Error *error);
