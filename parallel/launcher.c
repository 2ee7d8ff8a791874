/* Reads the launcher's environment variables. What concerns the launcher's own process (its pid, its command line and
 * where its output goes) comes from /proc, since neither libc nor MPI tells a process those things about another. */
#include "parallel/launcher.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/io/file.h"
#include "core/system/host.h"

#define RANK_VARIABLE "OMPI_COMM_WORLD_RANK"

static bool environment_has_any(const char *const *names, int count)
{
    for (int i = 0; i < count; i++)
        if (getenv(names[i]))
            return true;
    return false;
}

static bool environment_exceeds_one(const char *name)
{
    const char *value = getenv(name);
    return value && strtol(value, NULL, 10) > 1;
}

bool launcher_present(void)
{
    static const char *const names[] = {"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"};
    return environment_has_any(names, COUNT_OF(names));
}

const char *launcher_without_mpi(void)
{
    if (environment_exceeds_one("WORLD_SIZE") && getenv("LOCAL_RANK"))
        return "torchrun";
    return environment_exceeds_one("SLURM_STEP_NUM_TASKS") ? "srun" : NULL;
}

LocalRank launcher_local_rank(void)
{
    const char *rank = getenv("OMPI_COMM_WORLD_LOCAL_RANK");
    const char *size = getenv("OMPI_COMM_WORLD_LOCAL_SIZE");
    if (!rank || !size)
        return (LocalRank){0};
    return (LocalRank){strtol(rank, NULL, 10), max_i64(1, strtol(size, NULL, 10))};
}

/* Searches a process's "environ" or "cmdline", which are lists of strings that each end in a NUL. */
static bool process_strings_contain(pid_t process, const char *list, const char *wanted)
{
    Pool pool = {0};
    Text strings = {0};
    bool found = false;
    if (file_read(&pool, pool_format(&pool, "/proc/%d/%s", process, list), 16 * MIB, &strings, &(Error){0}))
        for (int64_t at = 0; !found && at < strings.size; at += (int64_t)strlen(strings.bytes + at) + 1)
            found = strcasestr(strings.bytes + at, wanted) != NULL;
    pool_free(&pool);
    return found;
}

pid_t launcher_pid(void)
{
    Pool pool = {0};
    pid_t process = getppid();
    while (process_strings_contain(process, "environ", RANK_VARIABLE "=")) {
        const char *parent = host_read_value(&pool, pool_format(&pool, "/proc/%d/status", process), "PPid");
        process = (pid_t)strtol(parent, NULL, 10);
    }
    pool_free(&pool);
    return process;
}

bool launcher_reaches_terminal(int descriptor)
{
    if (!getenv(RANK_VARIABLE))
        return isatty(descriptor);
    Pool pool = {0};
    const char *path = pool_format(&pool, "/proc/%d/fd/%d", launcher_pid(), descriptor);
    char target[16] = {0};
    bool known = readlink(path, target, sizeof target - 1) > 0;
    pool_free(&pool);
    return known && (strncmp(target, "/dev/pts/", 9) == 0 || strncmp(target, "/dev/tty", 8) == 0);
}

bool launcher_shows_terminal(void)
{
    const char *terminal = getenv("TERM");
    bool is_dumb = terminal && strcmp(terminal, "dumb") == 0;
    return !is_dumb && launcher_reaches_terminal(STDERR_FILENO);
}

static bool user_chose_binding(void)
{
    static const char *const variables[] = {
        "OMPI_MCA_hwloc_base_binding_policy", "OMPI_MCA_hwloc_base_cpu_set",
        "OMPI_MCA_hwloc_base_cpu_list",       "OMPI_MCA_orte_rankfile",
        "OMPI_MCA_rmaps_rank_file_path",      "PRTE_MCA_hwloc_default_binding_policy",
    };
    const char *mapping = getenv("OMPI_MCA_rmaps_base_mapping_policy");
    if (environment_has_any(variables, COUNT_OF(variables)) || (mapping && strcasestr(mapping, "pe=")))
        return true;

    /* Open MPI 5 leaves no trace of its options in the environment. */
    static const char *const options[] = {"-bind-to", "-cpu-list", "-cpu-set", "rankfile", ":pe="};
    pid_t launcher = launcher_pid();
    for (int i = 0; i < COUNT_OF(options); i++)
        if (process_strings_contain(launcher, "cmdline", options[i]))
            return true;
    return false;
}

void launcher_widen_binding(const CpuTopology *topology, LocalRank local)
{
    if (!launcher_local_rank().size || user_chose_binding())
        return;
    cpu_set_t allowed;
    if (sched_getaffinity(launcher_pid(), sizeof allowed, &allowed) != 0)
        return;
    cpu_set_t own = cpu_topology_split(topology, &allowed, local.size, local.rank);
    sched_setaffinity(0, sizeof own, &own);
}
