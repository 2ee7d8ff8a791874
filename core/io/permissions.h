/* Read permissions. A file that MINX derives from the user's data, such as a token cache, is readable by no one who
 * cannot read that data. */
#pragma once

#include <sys/types.h>

#include "core/io/file.h"

typedef enum { READABLE_BY_ALL, READABLE_BY_GROUP, READABLE_BY_OWNER } PermissionLevel;

/* Who may read a file. The zero value is everybody, and leaves file modes to the umask. */
typedef struct {
    PermissionLevel level;
    gid_t group;
} Permissions;

/* Returns who can read all of `sources`, going by the mode and ACL of each and of the folders above it. Folders that
 * also hold `destination` protect that as well, so they do not count. Nor does a missing source. */
Permissions permissions_inherit(StringList sources, const char *destination);

/* Returns those who are in both sets. */
Permissions permissions_intersect(Permissions a, Permissions b);

/* Removes everyone else's access to a file or folder, as far as this user and the file system allow. It follows no
 * link. */
void permissions_restrict(Permissions permissions, const char *path);

/* Does the same for a folder and the files in it. */
void permissions_restrict_folder(Permissions permissions, const char *folder);

/* Creates an empty file that no one else can open at any moment. On failure errno says why. */
MUST_CHECK bool permissions_create_file(Permissions permissions, const char *path);
