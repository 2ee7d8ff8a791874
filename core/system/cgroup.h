/* The limits of a process's control groups, in version 1 or 2, as Slurm, systemd and containers set them. Each is the
 * tightest from its own group up to the root, or INT64_MAX if there is none. A cpuset shows in the process's affinity.
 *
 * `process` is its folder in /proc. */
#pragma once

#include "core/base.h"

/* Bytes that can still be taken before a group is throttled or killed. What the kernel can reclaim counts as free. */
int64_t cgroup_memory_available(const char *process);

/* The cores' worth of time, rounded up. */
int64_t cgroup_cpu_quota(const char *process);
