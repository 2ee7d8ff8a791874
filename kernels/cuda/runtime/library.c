/* cuBLAS and NCCL are large, often live inside a Python environment, and not every run needs them, so they are found at
 * run time. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels/cuda/cuda.h"

static void *file_open(Pool *pool, const char *folder, const char *file)
{
    return dlopen(folder[0] ? pool_format(pool, "%s/%s", folder, file) : file, RTLD_NOW | RTLD_LOCAL);
}

/* The empty folder stands for the system's own search. A file that is there but broken ends the search. */
static void *library_find(const char *folders, const char *file, Error *error)
{
    Pool pool = {0};
    const char *home = getenv("CUDA_HOME");
    char *rest = pool_format(&pool, "%s::%s/lib64", folders ? folders : "", home ? home : "/usr/local/cuda");
    void *handle = NULL;
    error_set(error, ERROR_INPUT, "%s was not found; name its folder with --cuda-libraries", file);
    while (rest && !handle) {
        const char *folder = strsep(&rest, ":");
        handle = file_open(&pool, folder, file);
        const char *cause = handle ? NULL : dlerror();
        if (cause && !strstr(cause, pool_format(&pool, "%s: cannot open shared object file: No such file", file))) {
            error_set(error, ERROR_INPUT, "%s cannot be loaded: %s", file, cause);
            rest = NULL;
        }
    }
    pool_free(&pool);
    return handle;
}

bool library_load(const char *folders, const char *file, const char *const *symbols, void *table, Error *error)
{
    void *handle = library_find(folders, file, error);
    for (int i = 0; handle && symbols[i]; i++) {
        void *function = dlsym(handle, symbols[i]);
        if (!function)
            return FAIL_INPUT(error, "%s is too old: it lacks %s", file, symbols[i]);
        memcpy((void **)table + i, &function, sizeof function);
    }
    return handle != NULL;
}

void gpu_record_library(Gpu *gpu, const char *name, int major, int minor, int patch)
{
    size_t used = strlen(gpu->libraries);
    snprintf(gpu->libraries + used, sizeof gpu->libraries - used, "%s%s %d.%d.%d", used ? ", " : "", name, major, minor,
             patch);
}
