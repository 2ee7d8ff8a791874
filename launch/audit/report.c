#include "launch/audit/commands.h"

static bool report_run(const Session *session, const void *settings, Error *error)
{
    return FAIL_INPUT(error, "report is not built yet");
}

const Program report_command = {
    .name = "report", .usage = "", .summary = "Not built yet.", .examples = "", .run = report_run};
