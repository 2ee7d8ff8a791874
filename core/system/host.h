/* What this machine offers this process, within the limits of its container. */
#pragma once

#include "core/memory/pool.h"

/* Returns the rest of the line that starts with `label` in a file of /proc or /sys, or "" if there is none. */
const char *host_read_value(Pool *pool, const char *path, const char *label);

/* Returns the cores' worth of CPU time that the cgroup allows, rounded up, or INT64_MAX without a limit. */
int64_t host_cpu_quota(void);

/* Returns the bytes that can be allocated without swapping and within the cgroup's limits. */
int64_t host_memory_available(void);

/* Returns this process's resident set size (RSS), after returning freed memory to the system. */
int64_t host_memory_resident(void);

/* Returns its peak RSS. */
int64_t host_memory_peak(void);

const char *host_cpu_name(Pool *pool);

/* Returns up to 256 bytes of the system's entropy, in hexadecimal. */
const char *host_random_hex(Pool *pool, int bytes);

/* Returns an id that all processes of this running kernel share, and no others, or "" if it is not known. */
const char *host_boot_id(Pool *pool);
