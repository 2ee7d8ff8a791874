#include "launch/audit/commands.h"

static bool replay_run(const Session *session, const void *settings, Error *error)
{
    return FAIL_INPUT(error, "replay is not built yet");
}

const Program replay_command = {
    .name = "replay", .usage = "", .summary = "Not built yet.", .examples = "", .run = replay_run};
