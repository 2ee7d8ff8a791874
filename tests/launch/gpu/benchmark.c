/* benchmarks/gpu.py is Python, and so are its tests. */
#include "tests/launch/support/shell.h"

SHELL_SUITE(gpu_benchmark);

Test(gpu_benchmark, it_goes_on_after_failures_and_its_rows_run)
{
    if (shell_run("python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'").status != 0)
        cr_skip_test("it needs Python 3.11 or later");
    ShellRun run = shell_ok("python3 '" SOURCE_FOLDER "/tests/benchmarks/gpu.py' '" PROGRAM_FOLDER "'");
    EXPECT_CONTAINS(run.err, "\nOK\n");
}
