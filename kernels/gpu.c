/* Loads the CUDA module, and sets NCCL's environment. */
#include "kernels/gpu.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "core/io/file.h"
#include "core/version.h"

/* A module stays loaded, since the CUDA runtime inside it has work to do at exit. */
static bool module_open(const char *path, const GpuModule **module, Error *error)
{
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    *module = handle ? dlsym(handle, GPU_MODULE_SYMBOL) : NULL;
    if (!*module)
        return FAIL_INPUT(error, "cannot load the CUDA module: %s", dlerror());
    if (strcmp((*module)->version, MINX_VERSION) != 0 || (*module)->backend_size != sizeof(Backend))
        return FAIL_INPUT(error, "%s belongs to another build of MINX; install both from one", path);
    return true;
}

void gpu_environment_set(void)
{
    static const struct {
        const char *name, *value;
        bool overrides;
    } variables[] = {
        /* Reductions inside a switch (NVLS, SHARP) are not deterministic. */
        {"NCCL_NVLS_ENABLE", "0", true},
        {"NCCL_COLLNET_ENABLE", "0", true},
        /* The variable would overrule what a communicator is opened with. */
        {"NCCL_COMM_BLOCKING", "1", true},
        /* Collectives then allocate their buffers at the start, before the rest of the memory is divided. */
        {"NCCL_RUNTIME_CONNECT", "0", false},
        /* The GPU starts several communicators' work in the host's order, as NCCL's manual asks. */
        {"NCCL_LAUNCH_ORDER_IMPLICIT", "1", false},
    };
    for (int i = 0; i < COUNT_OF(variables); i++)
        ASSERT(setenv(variables[i].name, variables[i].value, variables[i].overrides) == 0);
}

bool gpu_module_load(const GpuModule **module, Error *error)
{
    Pool pool = {0};
    const char *chosen = getenv("MINX_CUDA_MODULE");
    const char *prefix = path_parent(&pool, path_parent(&pool, path_resolve(&pool, "/proc/self/exe")));
    const char *installed = pool_format(&pool, "%s/lib/minx/minx-cuda.so", strcmp(prefix, "/") == 0 ? "" : prefix);
    *module = NULL;
    bool ok = true;
    if (chosen && chosen[0])
        ok = module_open(chosen, module, error);
    else if (!path_is_absent(installed))
        ok = module_open(installed, module, error);
    pool_free(&pool);
    return ok;
}

bool gpu_driver_present(void)
{
    return path_exists("/dev/nvidiactl");
}

Backend gpu_backend_for_planning(const char *model)
{
    return (Backend){
        .threads = 1, .tracing = true, .kernels.attention_workspace = gpu_attention_workspace, .gpu_model = model};
}
