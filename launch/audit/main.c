/* minx-audit: picks one of the commands in commands.h. */
#include "launch/audit/commands.h"

int main(int argc, char **argv)
{
    static const Program *const commands[] = {
        &verify_command,  &diff_command,  &replay_command,   &report_command,     &lock_command, &manifest_command,
        &kernels_command, &probe_command, &roofline_command, &poc_matrix_command, NULL,
    };
    static const Program program = {
        .name = "minx-audit",
        .usage = "COMMAND [ARGUMENT]... [OPTION]...",
        .summary =
            "Checks that runs, checkpoints and machines are what they claim to be. Each command has its own --help.",
        .examples = "  minx-audit verify runs/demo\n"
                    "  minx-audit replay runs/demo --from 500 --to 510\n"
                    "  minx-audit diff runs/demo runs/again\n",
        .commands = commands,
    };
    return program_main(&program, argc, argv);
}
