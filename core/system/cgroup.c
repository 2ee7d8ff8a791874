/* Finds a process's cgroups through /proc, and reads their limits. */
#include "core/system/cgroup.h"

#include <ctype.h>
#include <stdlib.h>

#include "core/system/host.h"
#include "core/text.h"

typedef int64_t LimitReader(Pool *pool, const char *group);

/* Words such as "max" and "-1" mean that there is no limit. */
static int64_t number_read(Pool *pool, const char *group, const char *file, const char *label, int64_t default_value)
{
    const char *text = host_read_value(pool, path_join(pool, group, file), label);
    return isdigit(text[0]) ? strtoll(text, NULL, 10) : default_value;
}

static int64_t memory_limit(Pool *pool, const char *group)
{
    /* Version 1's memory.stat also gives the limit of ancestors that a container cannot see. */
    static const struct {
        const char *file, *label;
    } limits[] = {
        {"memory.max", ""},
        {"memory.high", ""},
        {"memory.limit_in_bytes", ""},
        {"memory.stat", "hierarchical_memory_limit "},
    };
    int64_t limit = INT64_MAX;
    for (int i = 0; i < COUNT_OF(limits); i++)
        limit = min_i64(limit, number_read(pool, group, limits[i].file, limits[i].label, INT64_MAX));
    return limit;
}

static int64_t memory_available(Pool *pool, const char *group)
{
    static const char *const reclaimable_v1[] = {"total_active_file ", "total_inactive_file ", NULL};
    static const char *const reclaimable_v2[] = {"active_file ", "inactive_file ", "slab_reclaimable ", NULL};
    int64_t limit = memory_limit(pool, group);
    if (limit == INT64_MAX)
        return limit;
    bool is_v2 = path_exists(path_join(pool, group, "memory.current"));
    int64_t used = number_read(pool, group, is_v2 ? "memory.current" : "memory.usage_in_bytes", "", 0);
    for (const char *const *label = is_v2 ? reclaimable_v2 : reclaimable_v1; *label; label++)
        used = max_i64(0, used - number_read(pool, group, "memory.stat", *label, 0));
    return max_i64(0, limit - used);
}

/* Version 2 has the quota and the period in one file. */
static int64_t cpu_quota(Pool *pool, const char *group)
{
    const char *v2_period = strchr(host_read_value(pool, path_join(pool, group, "cpu.max"), ""), ' ');
    int64_t quota = number_read(pool, group, v2_period ? "cpu.max" : "cpu.cfs_quota_us", "", 0);
    int64_t period = v2_period ? strtoll(v2_period, NULL, 10) : number_read(pool, group, "cpu.cfs_period_us", "", 0);
    return quota > 0 && period > 0 ? ceil_div(quota, period) : INT64_MAX;
}

static bool comma_list_contains(Pool *pool, const char *list, const char *word)
{
    return strstr(pool_format(pool, ",%s,", list), pool_format(pool, ",%s,", word)) != NULL;
}

static char *lines_read(Pool *pool, const char *process, const char *file)
{
    Text text;
    return file_read(pool, path_join(pool, process, file), 64 * MIB, &text, &(Error){0}) ? text.bytes : NULL;
}

/* Lines are "NUMBER:CONTROLLERS:PATH". Version 2 names no controller. */
static const char *group_find(Pool *pool, const char *process, const char *controller)
{
    char *lines = lines_read(pool, process, "cgroup");
    while (lines) {
        char *line = strsep(&lines, "\n");
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        if (line && comma_list_contains(pool, controllers, controller))
            return line;
    }
    return NULL;
}

/* A mount's paths have octal escapes for spaces and backslashes. This decodes them in place. */
static const char *path_unescape(char *path)
{
    char *end = path;
    for (const char *at = path; *at; end++) {
        if (at[0] == '\\' && strspn(at + 1, "01234567") >= 3) {
            *end = (char)((at[1] - '0') * 64 + (at[2] - '0') * 8 + (at[3] - '0'));
            at += strlen("\\040");
        } else {
            *end = *at;
            at++;
        }
    }
    *end = '\0';
    return path;
}

typedef struct {
    const char *root;   /* the group that is mounted */
    const char *folder; /* the mount point */
    const char *type, *options;
} Mount;

/* Parses a line of mountinfo, which proc(5) gives as "ID PARENT DEVICE ROOT FOLDER ... - TYPE SOURCE OPTIONS". */
static bool mount_parse(char *line, Mount *mount)
{
    char *ending = strstr(line, " - ");
    if (!ending)
        return false;
    ending += strlen(" - ");
    mount->type = strsep(&ending, " ");
    strsep(&ending, " ");
    mount->options = ending;
    char *fields[5];
    for (int i = 0; i < COUNT_OF(fields); i++)
        fields[i] = strsep(&line, " ");
    if (!line || !ending)
        return false;
    mount->root = path_unescape(fields[3]);
    mount->folder = path_unescape(fields[4]);
    return true;
}

/* Returns the tightest limit from the group up to the root of this mount. */
static int64_t mount_limit(Pool *pool, Mount mount, const char *group, LimitReader *limit_read)
{
    size_t shared = strcmp(mount.root, "/") == 0 ? 0 : strlen(mount.root);
    if (strncmp(group, mount.root, shared) != 0 || (group[shared] && group[shared] != '/'))
        return INT64_MAX;
    int64_t limit = limit_read(pool, mount.folder);
    for (const char *below = group + shared; strlen(below) > 1; below = path_parent(pool, below))
        limit = min_i64(limit, limit_read(pool, pool_format(pool, "%s%s", mount.folder, below)));
    return limit;
}

static int64_t limit_find(const char *process, const char *controller, LimitReader *limit_read)
{
    Pool pool = {0};
    const char *group_v2 = group_find(&pool, process, "");
    const char *group_v1 = group_find(&pool, process, controller);
    char *lines = lines_read(&pool, process, "mountinfo");
    int64_t limit = INT64_MAX;
    while (lines) {
        char *line = strsep(&lines, "\n");
        Mount mount;
        if (!mount_parse(line, &mount))
            continue;
        if (group_v2 && strcmp(mount.type, "cgroup2") == 0)
            limit = min_i64(limit, mount_limit(&pool, mount, group_v2, limit_read));
        if (group_v1 && strcmp(mount.type, "cgroup") == 0 && comma_list_contains(&pool, mount.options, controller))
            limit = min_i64(limit, mount_limit(&pool, mount, group_v1, limit_read));
    }
    pool_free(&pool);
    return limit;
}

int64_t cgroup_memory_available(const char *process)
{
    return limit_find(process, "memory", memory_available);
}

int64_t cgroup_cpu_quota(const char *process)
{
    return limit_find(process, "cpu", cpu_quota);
}
