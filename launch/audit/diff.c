#include "launch/audit/commands.h"

static bool diff_run(const Session *session, const void *settings, Error *error)
{
    return FAIL_INPUT(error, "diff is not built yet");
}

const Program diff_command = {
    .name = "diff", .usage = "", .summary = "Not built yet.", .examples = "", .run = diff_run};
