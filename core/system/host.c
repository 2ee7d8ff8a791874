/* Reads the machine's memory, CPU and identity from /proc. */
#include "core/system/host.h"

#include <ctype.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "core/io/file.h"
#include "core/system/cgroup.h"

const char *host_read_value(Pool *pool, const char *path, const char *label)
{
    Text text;
    Error ignored;
    if (!file_read(pool, path, 16 * MIB, &text, &ignored))
        return "";
    while (text.bytes) {
        const char *line = strsep(&text.bytes, "\n");
        if (strncmp(line, label, strlen(label)) != 0)
            continue;
        const char *value = line + strlen(label);
        return value + strspn(value, " \t:");
    }
    return "";
}

/* Reads a value that the file gives in KiB, and returns it in bytes. */
static int64_t size_read(const char *path, const char *label, int64_t default_bytes)
{
    Pool pool = {0};
    const char *kibibytes = host_read_value(&pool, path, label);
    int64_t bytes = isdigit(kibibytes[0]) ? strtoll(kibibytes, NULL, 10) * KIB : default_bytes;
    pool_free(&pool);
    return bytes;
}

int64_t host_cpu_quota(void)
{
    return cgroup_cpu_quota("/proc/self");
}

int64_t host_memory_available(void)
{
    return min_i64(size_read("/proc/meminfo", "MemAvailable", INT64_MAX), cgroup_memory_available("/proc/self"));
}

int64_t host_memory_resident(void)
{
    malloc_trim(0);
    return size_read("/proc/self/status", "VmRSS", 0);
}

int64_t host_memory_peak(void)
{
    return size_read("/proc/self/status", "VmHWM", 0);
}

const char *host_cpu_name(Pool *pool)
{
    const char *name = host_read_value(pool, "/proc/cpuinfo", "model name");
    /* Linux on Arm gives no name, only the codes of the maker and the design. */
    const char *maker = host_read_value(pool, "/proc/cpuinfo", "CPU implementer");
    if (!name[0] && maker[0])
        return pool_format(pool, "Arm implementer %s part %s", maker,
                           host_read_value(pool, "/proc/cpuinfo", "CPU part"));
    return name[0] ? name : "unknown";
}

const char *host_random_hex(Pool *pool, int bytes)
{
    unsigned char *entropy = POOL_NEW(pool, unsigned char, bytes);
    char *hex = POOL_NEW(pool, char, 2 * bytes + 1);
    ASSERT(getentropy(entropy, (size_t)bytes) == 0);
    for (int64_t i = 0; i < bytes; i++)
        snprintf(hex + 2 * i, 3, "%02x", entropy[i]);
    return hex;
}

const char *host_boot_id(Pool *pool)
{
    return host_read_value(pool, "/proc/sys/kernel/random/boot_id", "");
}
