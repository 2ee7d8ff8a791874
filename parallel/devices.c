/* Assigns GPUs to the ranks of each host by local rank, opens the backends, and loads NCCL. */
#include "parallel/devices.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/config/fields.h"
#include "core/number.h"
#include "kernels/gpu.h"

const char *const device_names[] = {"auto", "cpu", "cuda", NULL};
const char *const collectives_names[] = {"auto", "nccl", "mpi", NULL};

/* The GPU that a rank would use. */
typedef struct {
    const GpuModule *module; /* NULL for a rank on the CPU */
    int index;
    GpuIdentity identity; /* a launcher may show each rank only its own GPU, which is then number 0 for all of them */
} GpuChoice;

/* The ranks that chose the same GPU as this one. A rank on the CPU is alone. */
typedef struct {
    int count;
    bool is_first;
} GpuSharers;

static bool gpu_choose(const World *world, const DeviceOptions *options, GpuChoice *gpu, Error *error)
{
    const GpuModule *module = NULL;
    if (!gpu_module_load(&module, error))
        return false;
    if (!module && (options->device == DEVICE_CUDA || gpu_driver_present()))
        return FAIL_INPUT(error, "this MINX was built without CUDA; build it where nvcc is on the PATH");
    int count = 0;
    if (module && !module->count(&count, error))
        return false;
    if (!count)
        return options->device != DEVICE_CUDA || FAIL_INPUT(error, "no NVIDIA GPU is visible here");
    gpu->index = world->local_rank % count;
    if (!module->identify(gpu->index, &gpu->identity, error))
        return false;
    gpu->module = module;
    return true;
}

static bool device_choose(const World *world, Log *log, const DeviceOptions *options, GpuChoice *gpu, Error *error)
{
    bool names_cpu_kernels = options->kernels != KERNELS_AUTO;
    if (options->device == DEVICE_CUDA && names_cpu_kernels)
        return FAIL_INPUT(error, "--kernels %s are for the CPU; drop it or --device cuda",
                          kernel_set_names[options->kernels]);
    if (options->device == DEVICE_CPU || names_cpu_kernels || gpu_choose(world, options, gpu, error))
        return true;
    if (options->device == DEVICE_CUDA) {
        error_append(error, ", or use --device cpu");
        return false;
    }
    log_notice(log, "using the CPU: %s", error->message);
    return true;
}

/* Collective. */
static GpuSharers gpu_sharers_find(const World *world, const GpuChoice *own)
{
    Pool pool = {0};
    const GpuChoice *choices = world_all_gather(&pool, world, own, sizeof *own);
    GpuSharers sharers = {.count = 1, .is_first = true};
    for (int rank = 0; own->module && rank < world->size; rank++) {
        const GpuChoice *other = &choices[rank];
        if (rank == world->rank || !other->module ||
            memcmp(&other->identity, &own->identity, sizeof own->identity) != 0)
            continue;
        sharers.count++;
        if (rank < world->rank)
            sharers.is_first = false;
    }
    pool_free(&pool);
    return sharers;
}

static int threads_choose(const DeviceOptions *options, const World *world)
{
    int64_t threads = options->threads;
    if (threads == AUTOMATIC) {
        const char *variable = getenv("OMP_NUM_THREADS");
        bool is_set = variable && number_parse_integer(variable, &threads) && threads >= 1;
        if (!is_set)
            threads = world->threads;
    }
    return (int)min_i64(threads, MAX_THREADS);
}

static bool device_open(const World *world, const DeviceOptions *options, const GpuChoice *gpu, Backend **backend,
                        Error *error)
{
    if (!gpu->module)
        return backend_open(options->kernels, threads_choose(options, world), backend, error);
    const char *folders = options->cuda_libraries ? options->cuda_libraries : getenv("MINX_CUDA_LIBRARIES");
    if (!gpu->module->open(gpu->index, folders, backend, error))
        return false;
    /* A stream may be waiting for another rank. The watchdog can name that rank, so it must time out first. */
    (*backend)->timeout_seconds = fmax((*backend)->timeout_seconds, 2.0 * world->timeout);
    return true;
}

/* Collective. NCCL needs a GPU for every rank, and refuses two ranks on one GPU. */
static bool collectives_choose(World *world, Log *log, const DeviceOptions *options, Backend *backend,
                               bool gpus_are_shared, Error *error)
{
    bool requires_nccl = options->collectives == COLLECTIVES_NCCL;
    if (requires_nccl && !world->on_gpus)
        return FAIL_INPUT(error, "--collectives nccl needs a GPU for every rank; use auto");
    bool prefers_nccl = options->collectives == COLLECTIVES_AUTO && world->on_gpus && !gpus_are_shared;
    if (!world_min(world, requires_nccl || prefers_nccl) || world->size == 1)
        return true;
    world->uses_nccl = world_all_ok(world, backend->communicator_library_load(backend, error), error);
    if (requires_nccl)
        return world->uses_nccl;
    if (!world->uses_nccl)
        log_notice(log, "the GPUs will exchange data through host memory, which is slow: %s", error->message);
    return true;
}

bool devices_open(World *world, Log *log, const DeviceOptions *options, Backend **backend, Error *error)
{
    GpuChoice gpu = {0};
    if (!world_all_ok(world, device_choose(world, log, options, &gpu, error), error))
        return false;
    GpuSharers sharers = gpu_sharers_find(world, &gpu);
    int launched = world->size;
    if (!world_shrink(world, options->share_gpu || sharers.is_first))
        return true;
    if (world->size < launched)
        log_notice(log, "%d of the %d ranks will sleep, having no GPU of their own; --share-gpu puts them to work",
                   launched - world->size, launched);

    if (!world_all_ok(world, device_open(world, options, &gpu, backend, error), error))
        return false;
    int ranks_on_gpu = options->share_gpu ? sharers.count : 1;
    int64_t gpu_ranks = (int64_t)world_sum(world, gpu.module != NULL);
    world->on_gpus = gpu_ranks == world->size;
    int64_t memory = gpu.module ? (*backend)->memory_at_start / ranks_on_gpu : world->host_memory;
    world->device_memory = world_min(world, memory);
    if (gpu_ranks && !world->on_gpus)
        log_notice(log, "only %lld of the %d ranks have a GPU, and will wait for the others", (long long)gpu_ranks,
                   world->size);
    bool gpus_are_shared = world_max(world, ranks_on_gpu) > 1;
    return collectives_choose(world, log, options, *backend, gpus_are_shared, error);
}
