/* What this machine offers this process, within the limits of its container. */
#pragma once

#include "core/memory/pool.h"

/* The rest of the line that starts with `label` in a file of /proc or /sys; empty if there is none. */
const char *host_read_value(Pool *pool, const char *path, const char *label);

/* The cores' worth of time that the control group allows, rounded up; INT64_MAX without a limit. */
int64_t host_cpu_quota(void);

/* Bytes that new processes can use without swapping, and within the limits of the control groups. */
int64_t host_memory_available(void);

/* The memory that this process has resident, once what it has freed is given back, and the most that it has had. */
int64_t host_memory_resident(void);
int64_t host_memory_peak(void);

const char *host_cpu_name(Pool *pool);

/* So many bytes of the system's randomness, at most 256, in hexadecimal. */
const char *host_random_hex(Pool *pool, int bytes);

/* What all processes of this running kernel share, and no others. Empty if it is not known. */
const char *host_boot_id(Pool *pool);
