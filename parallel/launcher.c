#include "parallel/launcher.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/io/file.h"
#include "core/system/host.h"

static bool variable_any(const char *const *names, int count)
{
    for (int i = 0; i < count; i++)
        if (getenv(names[i]))
            return true;
    return false;
}

bool launcher_present(void)
{
    static const char *const names[] = {"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"};
    return variable_any(names, COUNT_OF(names));
}

static bool variable_exceeds_one(const char *name)
{
    const char *value = getenv(name);
    return value && strtol(value, NULL, 10) > 1;
}

const char *launcher_without_mpi(void)
{
    if (variable_exceeds_one("WORLD_SIZE") && getenv("LOCAL_RANK"))
        return "torchrun";
    return variable_exceeds_one("SLURM_STEP_NUM_TASKS") ? "srun" : NULL;
}

pid_t launcher_pid(void)
{
    static const char mark[] = "OMPI_COMM_WORLD_RANK=";
    Pool pool = {0};
    pid_t process = getppid();
    Text variables;
    Error ignored;
    while (file_read(&pool, pool_format(&pool, "/proc/%d/environ", process), 16 * MIB, &variables, &ignored) &&
           memmem(variables.bytes, (size_t)variables.size, mark, strlen(mark)))
        process =
            (pid_t)strtol(host_read_value(&pool, pool_format(&pool, "/proc/%d/status", process), "PPid"), NULL, 10);
    pool_free(&pool);
    return process;
}

bool launcher_reaches_terminal(int descriptor)
{
    if (!getenv("OMPI_COMM_WORLD_RANK"))
        return isatty(descriptor);
    Pool pool = {0};
    char target[16] = {0};
    bool known =
        readlink(pool_format(&pool, "/proc/%d/fd/%d", launcher_pid(), descriptor), target, sizeof target - 1) > 0;
    pool_free(&pool);
    return known && (strncmp(target, "/dev/pts/", 9) == 0 || strncmp(target, "/dev/tty", 8) == 0);
}

bool launcher_shows_terminal(void)
{
    const char *terminal = getenv("TERM");
    return !(terminal && strcmp(terminal, "dumb") == 0) && launcher_reaches_terminal(STDERR_FILENO);
}

/* A number that the hardware threads of one core share, and that sorts cores by socket. */
static int64_t core_identity(size_t cpu)
{
    Pool pool = {0};
    const char *folder = pool_format(&pool, "/sys/devices/system/cpu/cpu%zu/topology", cpu);
    const char *siblings = host_read_value(&pool, path_join(&pool, folder, "thread_siblings_list"), "");
    int64_t socket =
        max_i64(0, strtol(host_read_value(&pool, path_join(&pool, folder, "physical_package_id"), ""), NULL, 10));
    int64_t identity = socket * CPU_SETSIZE + (siblings[0] ? strtol(siblings, NULL, 10) : (int64_t)cpu);
    pool_free(&pool);
    return identity;
}

/* Numbers the cores of the allowed CPUs from 0, and gives their count. */
static int cores_number(const cpu_set_t *allowed, int core_of[CPU_SETSIZE])
{
    int64_t identities[CPU_SETSIZE];
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        identities[cpu] = CPU_ISSET(cpu, allowed) ? core_identity(cpu) : -1;
        core_of[cpu] = -1;
    }
    int count = 0;
    for (int64_t previous = -1;; count++) {
        int64_t next = INT64_MAX;
        for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
            if (identities[cpu] > previous)
                next = min_i64(next, identities[cpu]);
        if (next == INT64_MAX)
            return count;
        for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
            if (identities[cpu] == next)
                core_of[cpu] = count;
        previous = next;
    }
}

int physical_cores_count(const cpu_set_t *allowed)
{
    int core_of[CPU_SETSIZE];
    return cores_number(allowed, core_of);
}

/* Open MPI 5 leaves no trace of its options in the environment. */
static bool launcher_was_told_to_bind(void)
{
    static const char *const marks[] = {"-bind-to", "-cpu-list", "-cpu-set", "rankfile", ":pe="};
    Pool pool = {0};
    Text line = {0};
    Error ignored;
    bool known = file_read(&pool, pool_format(&pool, "/proc/%d/cmdline", launcher_pid()), 16 * MIB, &line, &ignored);
    bool told = false;
    for (int64_t at = 0; known && at < line.size; at += (int64_t)strlen(line.bytes + at) + 1)
        for (int i = 0; i < COUNT_OF(marks); i++)
            told |= strcasestr(line.bytes + at, marks[i]) != NULL;
    pool_free(&pool);
    return told;
}

static bool binding_was_chosen(void)
{
    static const char *const names[] = {
        "OMPI_MCA_hwloc_base_binding_policy", "OMPI_MCA_hwloc_base_cpu_set",
        "OMPI_MCA_hwloc_base_cpu_list",       "OMPI_MCA_orte_rankfile",
        "OMPI_MCA_rmaps_rank_file_path",      "PRTE_MCA_hwloc_default_binding_policy",
    };
    const char *mapping = getenv("OMPI_MCA_rmaps_base_mapping_policy");
    return variable_any(names, COUNT_OF(names)) || (mapping && strcasestr(mapping, "pe=")) ||
           launcher_was_told_to_bind();
}

LocalRank launcher_local_rank(void)
{
    const char *rank = getenv("OMPI_COMM_WORLD_LOCAL_RANK");
    const char *size = getenv("OMPI_COMM_WORLD_LOCAL_SIZE");
    return rank && size ? (LocalRank){strtol(rank, NULL, 10), max_i64(1, strtol(size, NULL, 10))} : (LocalRank){0};
}

void launcher_widen_binding(LocalRank seat)
{
    cpu_set_t allowed;
    if (!launcher_local_rank().size || binding_was_chosen() ||
        sched_getaffinity(launcher_pid(), sizeof allowed, &allowed) != 0)
        return;

    int core_of[CPU_SETSIZE];
    int cores = cores_number(&allowed, core_of);
    /* Ranks that outnumber the cores share all of them. */
    Range share = seat.size > cores ? (Range){0, cores} : range_split(cores, seat.size, seat.rank);
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (!range_contains(share, core_of[cpu]))
            CPU_CLR(cpu, &allowed);
    sched_setaffinity(0, sizeof allowed, &allowed);
}
