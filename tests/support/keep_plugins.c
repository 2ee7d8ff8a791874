/* Linked into sanitized programs. Open MPI's plug-ins stay loaded, so that a leak of theirs can be told from ours. */
#include <dlfcn.h>

int dlclose(void *handle)
{
    return 0;
}
