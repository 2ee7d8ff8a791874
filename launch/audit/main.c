#include <string.h>

#include "launch/audit/kernels.h"

static const Field options[] = {
    {"COMMAND", FIELD_TEXT, offsetof(AuditSettings, command), .required = true,
     .help = "kernels: compare this machine's kernels with the reference"},
    {"--cases", FIELD_INTEGER, offsetof(AuditSettings, cases), .fallback = "30", .least = 1, .most = 1e6,
     .placeholder = "N", .help = "drawn cases for each kernel"},
    {0},
};

static bool audit(const Session *session, const void *untyped, Error *error)
{
    const AuditSettings *settings = untyped;
    if (strcmp(settings->command, "kernels") != 0)
        return FAIL_INPUT(error, "there is no command '%s'; use kernels", settings->command);
    return kernels_audit(session, settings, error);
}

int main(int argc, char **argv)
{
    static const Program program = {
        .name = "minx-audit",
        .usage = "kernels [OPTION]...",
        .summary = "Runs every kernel of the GPU and of each vector set that the processor has, on drawn cases.\n"
                   "In exact numerics they must give the reference's bits, and in fast ones come close to them.",
        .examples = "  minx-audit kernels\n"
                    "  mpirun -n 8 minx-audit kernels --device cuda --cases 100\n",
        .options = options,
        .settings_size = sizeof(AuditSettings),
        .computes = true,

        .run = audit,
    };
    return program_main(&program, argc, argv);
}
