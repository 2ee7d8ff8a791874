#include "core/audience.h"

#include <fcntl.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define ACCESS_ACL "system.posix_acl_access"

enum { MOST_ACL_ENTRIES = 512 };

Audience audience_intersect(Audience a, Audience b)
{
    if (a.kind == AUDIENCE_GROUP && b.kind == AUDIENCE_GROUP && a.group != b.group)
        return (Audience){AUDIENCE_OWNER};
    return a.kind > b.kind ? a : b;
}

/* Under an ACL the group's bits are only a mask, and a named user or group may have less than the others. */
static AudienceKind acl_kind(const char *path, unsigned permission)
{
    struct {
        struct posix_acl_xattr_header header;
        struct posix_acl_xattr_entry entries[MOST_ACL_ENTRIES];
    } acl;
    ssize_t size = getxattr(path, ACCESS_ACL, &acl, sizeof acl);
    int64_t count = (size - (ssize_t)sizeof acl.header) / (ssize_t)sizeof *acl.entries;
    AudienceKind kind = AUDIENCE_ALL;
    for (const struct posix_acl_xattr_entry *entry = acl.entries; entry < acl.entries + count; entry++) {
        if (entry->e_perm & permission || entry->e_tag == ACL_USER_OBJ)
            continue;
        if (entry->e_tag != ACL_OTHER && entry->e_tag != ACL_GROUP)
            return AUDIENCE_OWNER;
        kind = AUDIENCE_GROUP;
    }
    return kind;
}

/* Those who may read a file, or enter a folder. */
static Audience entry_audience(const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return (Audience){AUDIENCE_ALL};
    unsigned permission = S_ISDIR(status.st_mode) ? S_IXOTH : S_IROTH;
    if (!(status.st_mode >> 3 & permission))
        return (Audience){AUDIENCE_OWNER};
    Audience by_mode = {status.st_mode & permission ? AUDIENCE_ALL : AUDIENCE_GROUP, status.st_gid};
    return audience_intersect(by_mode, (Audience){acl_kind(path, permission), status.st_gid});
}

static bool folder_holds(const char *folder, const char *path)
{
    size_t size = strlen(folder);
    return size <= 1 || (strncmp(path, folder, size) == 0 && (path[size] == '/' || !path[size]));
}

static Audience ancestors_audience(const char *source, const char *destination)
{
    Pool pool = {0};
    Audience audience = {AUDIENCE_ALL};
    for (const char *folder = path_parent(&pool, path_resolve(&pool, source)); !folder_holds(folder, destination);
         folder = path_parent(&pool, folder))
        audience = audience_intersect(audience, entry_audience(folder));
    pool_free(&pool);
    return audience;
}

/* Whether a source lies in the same folder as an earlier one, which then need not be looked at again. */
static bool is_neighbour(const char *source, const char *earlier)
{
    struct stat status;
    const char *slash = strrchr(source, '/');
    size_t size = slash ? (size_t)(slash + 1 - source) : 0;
    return strncmp(source, earlier, size) == 0 && !strchr(earlier + size, '/') && lstat(source, &status) == 0 &&
           S_ISREG(status.st_mode) && lstat(earlier, &status) == 0 && S_ISREG(status.st_mode);
}

Audience audience_of(Names sources, const char *destination)
{
    Pool pool = {0};
    const char *resolved = path_resolve(&pool, destination);
    Audience audience = {AUDIENCE_ALL};
    for (int i = 0; i < sources.count && audience.kind != AUDIENCE_OWNER; i++) {
        audience = audience_intersect(audience, entry_audience(sources.items[i]));
        if (!i || !is_neighbour(sources.items[i], sources.items[i - 1]))
            audience = audience_intersect(audience, ancestors_audience(sources.items[i], resolved));
    }
    pool_free(&pool);
    return audience;
}

/* Whether the file now belongs to the audience's group, without the further readers that a default ACL gave it. */
static bool group_adopt(Audience audience, const char *path, const struct stat *status)
{
    if (audience.kind != AUDIENCE_GROUP ||
        (status->st_gid != audience.group && lchown(path, (uid_t)-1, audience.group) != 0))
        return false;
    lremovexattr(path, ACCESS_ACL);
    return true;
}

void audience_restrict(Audience audience, const char *path)
{
    struct stat status;
    if (audience.kind == AUDIENCE_ALL || lstat(path, &status) != 0 || S_ISLNK(status.st_mode) ||
        !(status.st_mode & (S_IRWXG | S_IRWXO)))
        return;
    mode_t withheld = group_adopt(audience, path, &status) ? S_IRWXO : S_IRWXG | S_IRWXO;
    if (status.st_mode & withheld)
        chmod(path, status.st_mode & ALLPERMS & ~withheld);
}

void audience_restrict_folder(Audience audience, const char *folder)
{
    Pool pool = {0};
    Names names = {0};
    audience_restrict(audience, folder);
    if (audience.kind != AUDIENCE_ALL && folder_list(&pool, folder, &names, &(Error){0}))
        for (int i = 0; i < names.count; i++)
            audience_restrict(audience, path_join(&pool, folder, names.items[i]));
    pool_free(&pool);
}

bool audience_create_file(Audience audience, const char *path)
{
    struct stat status;
    int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, audience.kind == AUDIENCE_ALL ? 0666 : 0600);
    if (descriptor < 0)
        return false;
    if (fstat(descriptor, &status) == 0 && group_adopt(audience, path, &status))
        fchmod(descriptor, 0640);
    return close(descriptor) == 0;
}
