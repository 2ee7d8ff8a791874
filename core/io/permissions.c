/* Derives permissions from file modes and POSIX ACLs, and applies them with chmod and chown. */
#include "core/io/permissions.h"

#include <fcntl.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define ACCESS_ACL "system.posix_acl_access"

enum { MAX_ACL_ENTRIES = 512 };

Permissions permissions_intersect(Permissions a, Permissions b)
{
    if (a.level == READABLE_BY_GROUP && b.level == READABLE_BY_GROUP && a.group != b.group)
        return (Permissions){READABLE_BY_OWNER};
    return a.level > b.level ? a : b;
}

/* Under an ACL the group's bits are only a mask, and a named user or group may have less than the others. */
static PermissionLevel acl_level(const char *path, unsigned access_bit)
{
    struct {
        struct posix_acl_xattr_header header;
        struct posix_acl_xattr_entry entries[MAX_ACL_ENTRIES];
    } acl;
    ssize_t size = getxattr(path, ACCESS_ACL, &acl, sizeof acl);
    int64_t count = (size - (ssize_t)sizeof acl.header) / (ssize_t)sizeof *acl.entries;
    PermissionLevel level = READABLE_BY_ALL;
    for (const struct posix_acl_xattr_entry *entry = acl.entries; entry < acl.entries + count; entry++) {
        if (entry->e_perm & access_bit || entry->e_tag == ACL_USER_OBJ)
            continue;
        if (entry->e_tag != ACL_OTHER && entry->e_tag != ACL_GROUP)
            return READABLE_BY_OWNER;
        level = READABLE_BY_GROUP;
    }
    return level;
}

/* Returns who may read a file, or enter a folder. */
static Permissions path_permissions(const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return (Permissions){READABLE_BY_ALL};
    unsigned access_bit = S_ISDIR(status.st_mode) ? S_IXOTH : S_IROTH;
    if (!(status.st_mode >> 3 & access_bit))
        return (Permissions){READABLE_BY_OWNER};
    Permissions by_mode = {status.st_mode & access_bit ? READABLE_BY_ALL : READABLE_BY_GROUP, status.st_gid};
    return permissions_intersect(by_mode, (Permissions){acl_level(path, access_bit), status.st_gid});
}

static bool folder_contains(const char *folder, const char *path)
{
    size_t size = strlen(folder);
    return size <= 1 || (strncmp(path, folder, size) == 0 && (path[size] == '/' || !path[size]));
}

static Permissions ancestor_permissions(const char *source, const char *destination)
{
    Pool pool = {0};
    Permissions permissions = {READABLE_BY_ALL};
    for (const char *folder = path_parent(&pool, path_resolve(&pool, source)); !folder_contains(folder, destination);
         folder = path_parent(&pool, folder))
        permissions = permissions_intersect(permissions, path_permissions(folder));
    pool_free(&pool);
    return permissions;
}

/* Returns whether two regular files share a folder, whose ancestors then need only one check. */
static bool files_are_siblings(const char *source, const char *earlier)
{
    struct stat status;
    const char *slash = strrchr(source, '/');
    size_t size = slash ? (size_t)(slash + 1 - source) : 0;
    return strncmp(source, earlier, size) == 0 && !strchr(earlier + size, '/') && lstat(source, &status) == 0 &&
           S_ISREG(status.st_mode) && lstat(earlier, &status) == 0 && S_ISREG(status.st_mode);
}

Permissions permissions_inherit(StringList sources, const char *destination)
{
    Pool pool = {0};
    const char *resolved = path_resolve(&pool, destination);
    Permissions permissions = {READABLE_BY_ALL};
    for (int i = 0; i < sources.count && permissions.level != READABLE_BY_OWNER; i++) {
        permissions = permissions_intersect(permissions, path_permissions(sources.items[i]));
        if (!i || !files_are_siblings(sources.items[i], sources.items[i - 1]))
            permissions = permissions_intersect(permissions, ancestor_permissions(sources.items[i], resolved));
    }
    pool_free(&pool);
    return permissions;
}

/* Gives the file to the permitted group, and drops any readers that a default ACL added. Returns whether that worked.
 */
static bool group_assign(Permissions permissions, const char *path, const struct stat *status)
{
    if (permissions.level != READABLE_BY_GROUP ||
        (status->st_gid != permissions.group && lchown(path, (uid_t)-1, permissions.group) != 0))
        return false;
    lremovexattr(path, ACCESS_ACL);
    return true;
}

void permissions_restrict(Permissions permissions, const char *path)
{
    struct stat status;
    if (permissions.level == READABLE_BY_ALL || lstat(path, &status) != 0 || S_ISLNK(status.st_mode) ||
        !(status.st_mode & (S_IRWXG | S_IRWXO)))
        return;
    mode_t withheld = group_assign(permissions, path, &status) ? S_IRWXO : S_IRWXG | S_IRWXO;
    if (status.st_mode & withheld)
        chmod(path, status.st_mode & ALLPERMS & ~withheld);
}

void permissions_restrict_folder(Permissions permissions, const char *folder)
{
    Pool pool = {0};
    StringList names = {0};
    permissions_restrict(permissions, folder);
    if (permissions.level != READABLE_BY_ALL && folder_list(&pool, folder, &names, &(Error){0}))
        for (int i = 0; i < names.count; i++)
            permissions_restrict(permissions, path_join(&pool, folder, names.items[i]));
    pool_free(&pool);
}

bool permissions_create_file(Permissions permissions, const char *path)
{
    struct stat status;
    int descriptor =
        open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, permissions.level == READABLE_BY_ALL ? 0666 : 0600);
    if (descriptor < 0)
        return false;
    if (fstat(descriptor, &status) == 0 && group_assign(permissions, path, &status))
        fchmod(descriptor, 0640);
    return close(descriptor) == 0;
}
