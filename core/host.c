#include "core/host.h"

#include <ctype.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "core/file.h"

#define CGROUP_ROOT "/sys/fs/cgroup"

const char *host_fact(Pool *pool, const char *path, const char *label)
{
    Text text;
    Error ignored;
    if (!file_read(pool, path, 16 * MIB, &text, &ignored))
        return "";
    for (char *line; (line = strsep(&text.bytes, "\n"));)
        if (strncmp(line, label, strlen(label)) == 0)
            return line + strlen(label) + strspn(line + strlen(label), " \t:");
    return "";
}

/* Words such as "max" and "-1" mean that there is no limit. */
static int64_t limit_parse(const char *text)
{
    return isdigit(text[0]) ? strtoll(text, NULL, 10) : INT64_MAX;
}

static int64_t quota_in_cores(const char *quota, const char *period)
{
    return isdigit(quota[0]) && isdigit(period[0]) ? divide_up(limit_parse(quota), limit_parse(period)) : INT64_MAX;
}

/* Version 2 of control groups has one file; version 1 has two. */
static int64_t cpu_limit(Pool *pool, const char *group)
{
    const char *both = host_fact(pool, path_join(pool, group, "cpu.max"), "");
    if (strchr(both, ' '))
        return quota_in_cores(both, strchr(both, ' ') + 1);
    return quota_in_cores(host_fact(pool, path_join(pool, group, "cpu/cpu.cfs_quota_us"), ""),
                          host_fact(pool, path_join(pool, group, "cpu/cpu.cfs_period_us"), ""));
}

static int64_t memory_limit(Pool *pool, const char *group)
{
    return min_i64(limit_parse(host_fact(pool, path_join(pool, group, "memory.max"), "")),
                   limit_parse(host_fact(pool, path_join(pool, group, "memory/memory.limit_in_bytes"), "")));
}

/* The tightest limit from this process's control group up to the root. */
static int64_t cgroup_limit(int64_t (*limit_of)(Pool *pool, const char *group))
{
    Pool pool = {0};
    int64_t limit = INT64_MAX;
    const char *group = pool_format(&pool, CGROUP_ROOT "%s", host_fact(&pool, "/proc/self/cgroup", "0::"));
    for (; strlen(group) >= strlen(CGROUP_ROOT); group = path_parent(&pool, group))
        limit = min_i64(limit, limit_of(&pool, group));
    pool_free(&pool);
    return limit;
}

/* For files that count in KiB. */
static int64_t bytes_find(const char *path, const char *label, int64_t unknown)
{
    Pool pool = {0};
    int64_t kibibytes = limit_parse(host_fact(&pool, path, label));
    pool_free(&pool);
    return kibibytes == INT64_MAX ? unknown : kibibytes * KIB;
}

int64_t host_cpu_quota(void)
{
    return cgroup_limit(cpu_limit);
}

int64_t host_memory_available(void)
{
    return min_i64(bytes_find("/proc/meminfo", "MemAvailable", INT64_MAX), cgroup_limit(memory_limit));
}

int64_t host_memory_resident(void)
{
    malloc_trim(0);
    return bytes_find("/proc/self/status", "VmRSS", 0);
}

int64_t host_memory_peak(void)
{
    return bytes_find("/proc/self/status", "VmHWM", 0);
}

const char *host_processor(Pool *pool)
{
    const char *name = host_fact(pool, "/proc/cpuinfo", "model name");
    /* Linux on Arm gives no name, only the codes of the maker and the design. */
    const char *maker = host_fact(pool, "/proc/cpuinfo", "CPU implementer");
    if (!name[0] && maker[0])
        return pool_format(pool, "Arm implementer %s part %s", maker, host_fact(pool, "/proc/cpuinfo", "CPU part"));
    return name[0] ? name : "unknown";
}

const char *host_random_hex(Pool *pool, int bytes)
{
    unsigned char *drawn = POOL_NEW(pool, unsigned char, bytes);
    char *hex = POOL_NEW(pool, char, 2 * bytes + 1);
    ASSERT(getentropy(drawn, (size_t)bytes) == 0);
    for (int64_t i = 0; i < bytes; i++)
        snprintf(hex + 2 * i, 3, "%02x", drawn[i]);
    return hex;
}
