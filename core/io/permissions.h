/* Who may read a file. What MINX derives from the user's files is given to no wider an audience than those have. */
#pragma once

#include <sys/types.h>

#include "core/io/file.h"

typedef enum { READABLE_BY_ALL, READABLE_BY_GROUP, READABLE_BY_OWNER } PermissionLevel;

/* A zeroed one is everybody, and leaves modes to the umask. */
typedef struct {
    PermissionLevel level;
    gid_t group;
} Permissions;

/* Those who can read all of `sources`, by the modes and ACLs of each and of the folders above it. Folders that also
 * hold `destination` guard that as well, and so do not count. Nor does a source that is missing. */
Permissions permissions_inherit(StringList sources, const char *destination);

Permissions permissions_intersect(Permissions a, Permissions b);

/* Takes every permission on a file or folder from those outside the audience, as far as this user and the file system
 * allow. It follows no link. */
void permissions_restrict(Permissions permissions, const char *path);

/* The same for a folder and the files in it. */
void permissions_restrict_folder(Permissions permissions, const char *folder);

/* Creates an empty file that nobody else could open at any moment. On failure errno says why. */
MUST_CHECK bool permissions_create_file(Permissions permissions, const char *path);
