#include "launch/audit/commands.h"

static bool manifest_run(const Session *session, const void *settings, Error *error)
{
    return FAIL_INPUT(error, "manifest is not built yet");
}

const Program manifest_command = {
    .name = "manifest", .usage = "", .summary = "Not built yet.", .examples = "", .run = manifest_run};
