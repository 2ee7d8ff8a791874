#include "core/system/cgroup.h"

#include <ctype.h>
#include <stdlib.h>

#include "core/system/host.h"
#include "core/text.h"

typedef int64_t LimitOf(Pool *pool, const char *group);

/* Words such as "max" and "-1" mean that there is no limit. */
static int64_t number_read(Pool *pool, const char *group, const char *file, const char *label, int64_t unknown)
{
    const char *text = host_read_value(pool, path_join(pool, group, file), label);
    return isdigit(text[0]) ? strtoll(text, NULL, 10) : unknown;
}

static int64_t memory_room(Pool *pool, const char *group)
{
    /* Version 1 also tells the limit of ancestors that a container cannot see. */
    static const char *const limits[][2] = {{"memory.max", ""},
                                            {"memory.high", ""},
                                            {"memory.limit_in_bytes", ""},
                                            {"memory.stat", "hierarchical_memory_limit "}};
    static const char *const reclaimable[][3] = {{"total_active_file ", "total_inactive_file "},
                                                 {"active_file ", "inactive_file ", "slab_reclaimable "}};
    int64_t limit = INT64_MAX;
    for (int i = 0; i < COUNT_OF(limits); i++)
        limit = min_i64(limit, number_read(pool, group, limits[i][0], limits[i][1], INT64_MAX));
    if (limit == INT64_MAX)
        return limit;
    bool unified = path_exists(path_join(pool, group, "memory.current"));
    int64_t used = number_read(pool, group, unified ? "memory.current" : "memory.usage_in_bytes", "", 0);
    for (int i = 0; i < COUNT_OF(reclaimable[0]) && reclaimable[unified][i]; i++)
        used = max_i64(0, used - number_read(pool, group, "memory.stat", reclaimable[unified][i], 0));
    return max_i64(0, limit - used);
}

/* Version 2 has the quota and the period in one file. */
static int64_t cpu_quota(Pool *pool, const char *group)
{
    const char *second = strchr(host_read_value(pool, path_join(pool, group, "cpu.max"), ""), ' ');
    int64_t quota = number_read(pool, group, second ? "cpu.max" : "cpu.cfs_quota_us", "", 0);
    int64_t period = second ? strtoll(second, NULL, 10) : number_read(pool, group, "cpu.cfs_period_us", "", 0);
    return quota > 0 && period > 0 ? ceil_div(quota, period) : INT64_MAX;
}

static bool list_holds(Pool *pool, const char *list, const char *word)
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
    for (char *line; (line = strsep(&lines, "\n"));) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        if (line && list_holds(pool, controllers, controller))
            return line;
    }
    return NULL;
}

/* A mount's paths have octal escapes for spaces and backslashes. */
static const char *path_unescape(char *path)
{
    char *end = path;
    for (const char *at = path; *at; at++) {
        bool escaped = at[0] == '\\' && strspn(at + 1, "01234567") >= 3;
        *end++ = (char)(escaped ? (at[1] - '0') * 64 + (at[2] - '0') * 8 + (at[3] - '0') : *at);
        at += escaped ? 3 : 0;
    }
    *end = '\0';
    return path;
}

typedef struct {
    const char *root;   /* the group that is mounted */
    const char *folder; /* where */
    const char *type, *options;
} Mount;

/* proc(5): "ID PARENT DEVICE ROOT FOLDER ... - TYPE SOURCE OPTIONS". */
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

static int64_t mount_limit(Pool *pool, Mount mount, const char *group, LimitOf *limit_of)
{
    size_t shared = strcmp(mount.root, "/") == 0 ? 0 : strlen(mount.root);
    if (strncmp(group, mount.root, shared) != 0 || (group[shared] && group[shared] != '/'))
        return INT64_MAX;
    int64_t limit = limit_of(pool, mount.folder);
    for (const char *below = group + shared; strlen(below) > 1; below = path_parent(pool, below))
        limit = min_i64(limit, limit_of(pool, pool_format(pool, "%s%s", mount.folder, below)));
    return limit;
}

static int64_t limit_find(const char *process, const char *controller, LimitOf *limit_of)
{
    Pool pool = {0};
    const char *unified = group_find(&pool, process, "");
    const char *separate = group_find(&pool, process, controller);
    char *lines = lines_read(&pool, process, "mountinfo");
    int64_t limit = INT64_MAX;
    for (char *line; (line = strsep(&lines, "\n"));) {
        Mount mount;
        if (!mount_parse(line, &mount))
            continue;
        if (unified && strcmp(mount.type, "cgroup2") == 0)
            limit = min_i64(limit, mount_limit(&pool, mount, unified, limit_of));
        if (separate && strcmp(mount.type, "cgroup") == 0 && list_holds(&pool, mount.options, controller))
            limit = min_i64(limit, mount_limit(&pool, mount, separate, limit_of));
    }
    pool_free(&pool);
    return limit;
}

int64_t cgroup_memory_available(const char *process)
{
    return limit_find(process, "memory", memory_room);
}

int64_t cgroup_cpu_quota(const char *process)
{
    return limit_find(process, "cpu", cpu_quota);
}
