/* The memory and CPU limits of a process's cgroups, version 1 or 2, as Slurm, systemd and containers set them. Each
 * function returns the tightest limit from the process's own group up to the root, or INT64_MAX if there is none. A
 * cpuset shows in the process's affinity instead. `process` is the process's folder in /proc. */
#pragma once

#include "core/base.h"

/* Returns the bytes that can be allocated before a group is throttled or killed. What the kernel can reclaim counts as
 * free. */
int64_t cgroup_memory_available(const char *process);

/* Returns the cores' worth of CPU time, rounded up. */
int64_t cgroup_cpu_quota(const char *process);
