/* Reads the host's cores through hwloc, and divides them among ranks. */
#include "parallel/cpu_topology.h"

#include <hwloc.h>
#include <stdlib.h>

/* The cores that hwloc knows are numbered below CPU_SETSIZE, and the unknown CPUs from there on. */
enum { MAX_CORES = 2 * CPU_SETSIZE };

/* hwloc takes these settings only from the environment, which no other thread may be reading meanwhile. */
static const struct {
    const char *name, *value;
} hwloc_settings[] = {
    /* Its plugins only find devices, and would load X11 and OpenCL into every program. */
    {"HWLOC_PLUGINS_PATH", ""},
    /* It would complain on standard error where /sys is missing, as in some sandboxes, though that does no harm. */
    {"HWLOC_HIDE_ERRORS", "2"},
};

static void cores_read(CpuTopology *topology)
{
    hwloc_topology_t hwloc = NULL;
    if (hwloc_topology_init(&hwloc) != 0)
        return;
    hwloc_topology_set_flags(hwloc, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED | HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
    hwloc_topology_set_cache_types_filter(hwloc, HWLOC_TYPE_FILTER_KEEP_NONE);
    int cpu_count = hwloc_topology_load(hwloc) == 0 ? hwloc_get_nbobjs_by_type(hwloc, HWLOC_OBJ_PU) : 0;
    for (int i = 0; i < cpu_count; i++) {
        hwloc_obj_t cpu = hwloc_get_obj_by_type(hwloc, HWLOC_OBJ_PU, (unsigned)i);
        hwloc_obj_t core = hwloc_get_ancestor_obj_by_type(hwloc, HWLOC_OBJ_CORE, cpu);
        if (core && cpu->os_index < CPU_SETSIZE && core->logical_index < CPU_SETSIZE)
            topology->core_of_cpu[cpu->os_index] = (int16_t)core->logical_index;
    }
    hwloc_topology_destroy(hwloc);
}

/* A setting of the user's wins, and MPI later finds the environment as it was. */
void cpu_topology_load(CpuTopology *topology)
{
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        topology->core_of_cpu[cpu] = (int16_t)(CPU_SETSIZE + cpu);

    bool set_by_user[COUNT_OF(hwloc_settings)];
    for (int i = 0; i < COUNT_OF(hwloc_settings); i++) {
        set_by_user[i] = getenv(hwloc_settings[i].name) != NULL;
        setenv(hwloc_settings[i].name, hwloc_settings[i].value, false);
    }
    cores_read(topology);
    for (int i = 0; i < COUNT_OF(hwloc_settings); i++)
        if (!set_by_user[i])
            unsetenv(hwloc_settings[i].name);
}

/* Numbers the cores that have a CPU in `cpus` from 0, and returns their count. Other cores get -1. */
static int cores_number(const CpuTopology *topology, const cpu_set_t *cpus, int index_of_core[MAX_CORES])
{
    bool is_used[MAX_CORES] = {0};
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, cpus))
            is_used[topology->core_of_cpu[cpu]] = true;
    int count = 0;
    for (int core = 0; core < MAX_CORES; core++)
        index_of_core[core] = is_used[core] ? count++ : -1;
    return count;
}

int cpu_topology_count_cores(const CpuTopology *topology, const cpu_set_t *cpus)
{
    int index_of_core[MAX_CORES];
    return cores_number(topology, cpus, index_of_core);
}

cpu_set_t cpu_topology_split(const CpuTopology *topology, const cpu_set_t *cpus, int64_t count, int64_t index)
{
    int index_of_core[MAX_CORES];
    int core_count = cores_number(topology, cpus, index_of_core);
    Range cores = count > core_count ? (Range){0, core_count} : range_split(core_count, count, index);
    cpu_set_t part = *cpus;
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (!range_contains(cores, index_of_core[topology->core_of_cpu[cpu]]))
            CPU_CLR(cpu, &part);
    return part;
}
