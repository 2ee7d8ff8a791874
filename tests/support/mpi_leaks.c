/* Linked into sanitized programs, so that Open MPI's leaks can be told from ours. */
#include <dlfcn.h>
#include <mpi.h>
#include <sanitizer/lsan_interface.h>
#include <stdatomic.h>
#include <stdbool.h>

/* Plug-ins stay loaded, or mpi_leaks.txt could not name them. */
int dlclose(void *handle)
{
    return 0;
}

/* While MPI starts, MINX only waits. Excusing those allocations at once spares each rank from reading all its debug
 * data as it exits, which a match against mpi_leaks.txt needs. */
static atomic_bool starting;

// NOLINTNEXTLINE(bugprone-reserved-identifier): the sanitizers call this name.
void __sanitizer_malloc_hook(const volatile void *memory, size_t bytes)
{
    if (starting)
        __lsan_ignore_object((const void *)memory);
}

int MPI_Init_thread(int *argc, char ***argv, int required, int *provided)
{
    starting = true;
    int status = PMPI_Init_thread(argc, argv, required, provided);
    starting = false;
    return status;
}
