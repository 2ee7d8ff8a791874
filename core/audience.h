/* Who may read a file. What MINX derives from the user's files is given to no wider an audience than those have. */
#pragma once

#include <sys/types.h>

#include "core/file.h"

typedef enum { AUDIENCE_ALL, AUDIENCE_GROUP, AUDIENCE_OWNER } AudienceKind;

/* A zeroed one is everybody, and leaves modes to the umask. */
typedef struct {
    AudienceKind kind;
    gid_t group;
} Audience;

/* Those who can read all of `sources`, by the modes and ACLs of each and of the folders above it. Folders that also
 * hold `destination` guard that as well, and so do not count. Nor does a source that is missing. */
Audience audience_of(Names sources, const char *destination);

Audience audience_intersect(Audience a, Audience b);

/* Takes every permission on a file or folder from those outside the audience, as far as this user and the file system
 * allow. It follows no link. */
void audience_restrict(Audience audience, const char *path);

/* The same for a folder and the files in it. */
void audience_restrict_folder(Audience audience, const char *folder);

/* Creates an empty file that nobody else could open at any moment. On failure errno says why. */
MUST_CHECK bool audience_create_file(Audience audience, const char *path);
