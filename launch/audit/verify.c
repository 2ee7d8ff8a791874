#include "launch/audit/commands.h"

static bool verify_run(const Session *session, const void *settings, Error *error)
{
    return FAIL_INPUT(error, "verify is not built yet");
}

const Program verify_command = {
    .name = "verify", .usage = "", .summary = "Not built yet.", .examples = "", .run = verify_run};
