#include "kernels/gpu.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "core/file.h"
#include "core/version.h"

/* A module stays loaded, since the CUDA runtime inside it has work to do at exit. */
static bool module_open(const char *path, const GpuModule **module, Error *error)
{
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    *module = handle ? dlsym(handle, GPU_MODULE_SYMBOL) : NULL;
    if (!*module)
        return FAIL_INPUT(error, "cannot load the CUDA module: %s", dlerror());
    return (strcmp((*module)->version, MINX_VERSION) == 0 && (*module)->backend_size == sizeof(Backend)) ||
           FAIL_INPUT(error, "%s belongs to another build of MINX; install both from one", path);
}

bool gpu_module_load(const GpuModule **module, Error *error)
{
    Pool pool = {0};
    const char *chosen = getenv("MINX_CUDA_MODULE");
    const char *prefix = path_parent(&pool, path_parent(&pool, path_resolve(&pool, "/proc/self/exe")));
    const char *installed = pool_format(&pool, "%s/lib/minx/minx-cuda.so", strcmp(prefix, "/") == 0 ? "" : prefix);
    *module = NULL;
    bool ok = chosen && chosen[0] ? module_open(chosen, module, error)
                                  : path_is_absent(installed) || module_open(installed, module, error);
    pool_free(&pool);
    return ok;
}

bool gpu_driver_present(void)
{
    return path_exists("/dev/nvidiactl");
}

Backend gpu_imagined(const char *model)
{
    return (Backend){
        .threads = 1, .tracing = true, .kernels.attention_workspace = gpu_attention_workspace, .model = model};
}
