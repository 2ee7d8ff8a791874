#include "launch/audit/commands.h"

static bool lock_run(const Session *session, const void *settings, Error *error)
{
    return FAIL_INPUT(error, "lock is not built yet");
}

const Program lock_command = {
    .name = "lock", .usage = "", .summary = "Not built yet.", .examples = "", .run = lock_run};
