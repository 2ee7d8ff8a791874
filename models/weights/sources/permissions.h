/* Files that are derived from a private model stay private: they inherit the permissions of its weights. */
#pragma once

#include "core/io/permissions.h"
#include "models/weights/sources/source.h"

/* Returns who can read the source's folder, or its one file, and all of its weights. They must have been matched. */
Permissions source_permissions(Pool *pool, const ModelSource *source, const char *destination);

/* Tells the user that `derived` is restricted, unless everybody may read it. */
void source_permissions_log(Log *log, Permissions permissions, const char *derived);
