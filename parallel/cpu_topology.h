/* Which logical CPUs are hardware threads of one physical core, as hwloc reports it. It decides how many threads a rank
 * starts, and the CPU affinity of the ranks on a host. */
#pragma once

#include <sched.h>

#include "core/base.h"

typedef struct {
    int16_t core_of_cpu[CPU_SETSIZE]; /* cores are numbered socket by socket */
} CpuTopology;

/* Call it before starting any thread. A CPU that hwloc does not know counts as a core of its own. */
void cpu_topology_load(CpuTopology *topology);

/* Returns the number of physical cores that have a CPU in `cpus`. */
int cpu_topology_count_cores(const CpuTopology *topology, const cpu_set_t *cpus);

/* Divides the cores of `cpus` into `count` consecutive parts, and returns the CPUs of one part. If there are fewer
 * cores than parts, each part has all of them. */
cpu_set_t cpu_topology_split(const CpuTopology *topology, const cpu_set_t *cpus, int64_t count, int64_t index);
