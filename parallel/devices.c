#include "parallel/devices.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/config/fields.h"
#include "core/number.h"

#include "kernels/gpu.h"

const char *const device_names[] = {"auto", "cpu", "cuda", NULL};
const char *const collectives_names[] = {"auto", "nccl", "mpi", NULL};

/* The GPU that a rank would take. */
typedef struct {
    const GpuModule *module; /* NULL for a rank on the CPU */
    int index;
    GpuIdentity identity;
} Claim;

/* Where a launcher shows each rank only its own GPU, that one is number 0 for all of them. */
static bool gpu_claim(const World *world, const DeviceOptions *options, Claim *claim, Error *error)
{
    const GpuModule *module = NULL;
    int count = 0;
    if (!gpu_module_load(&module, error) || (module && !module->count(&count, error)))
        return false;
    if (!module && (options->device == DEVICE_CUDA || gpu_driver_present()))
        return FAIL_INPUT(error, "this MINX was built without CUDA; build it where nvcc is on the PATH");
    if (!count)
        return options->device != DEVICE_CUDA || FAIL_INPUT(error, "no NVIDIA GPU is visible here");
    claim->index = world->local_rank % count;
    if (!module->identify(claim->index, &claim->identity, error))
        return false;
    claim->module = module;
    return true;
}

static bool device_claim(const World *world, Log *log, const DeviceOptions *options, Claim *claim, Error *error)
{
    if (options->device == DEVICE_CUDA && options->kernels != KERNELS_AUTO)
        return FAIL_INPUT(error, "--kernels %s are for the CPU; drop it or --device cuda",
                          kernel_set_names[options->kernels]);
    if (options->device == DEVICE_CPU || options->kernels != KERNELS_AUTO || gpu_claim(world, options, claim, error))
        return true;
    if (options->device == DEVICE_AUTO)
        log_notice(log, "using the CPU: %s", error->message);
    else
        error_append(error, ", or use --device cpu");
    return options->device == DEVICE_AUTO;
}

/* How many ranks claim this rank's GPU, and how many of those come before it. */
static int sharers_count(const World *world, const Claim *own, int *earlier)
{
    Pool pool = {0};
    const Claim *claims = world_all_gather(&pool, world, own, sizeof *own);
    int sharers = 0;
    for (int rank = 0; own->module && rank < world->size; rank++) {
        bool same = claims[rank].module && memcmp(&claims[rank].identity, &own->identity, sizeof own->identity) == 0;
        sharers += same;
        *earlier += same && rank < world->rank;
    }
    pool_free(&pool);
    return (int)max_i64(1, sharers);
}

static int threads_choose(const DeviceOptions *options, const World *world)
{
    const char *variable = getenv("OMP_NUM_THREADS");
    int64_t threads = options->threads;
    if (threads == AUTOMATIC && !(variable && number_parse_integer(variable, &threads) && threads >= 1))
        threads = world->threads;
    return (int)min_i64(threads, MAX_THREADS);
}

static bool gpu_open(const World *world, const DeviceOptions *options, const Claim *claim, Backend **backend,
                     Error *error)
{
    const char *folders = options->cuda_libraries ? options->cuda_libraries : getenv("MINX_CUDA_LIBRARIES");
    if (!claim->module->open(claim->index, folders, backend, error))
        return false;
    /* A stream may be waiting for another rank, and then it is the transport that should say so. */
    (*backend)->timeout_seconds = fmax((*backend)->timeout_seconds, 2.0 * world->timeout);
    return true;
}

/* NCCL joins GPUs alone, and refuses two ranks on one. */
static bool collectives_choose(World *world, Log *log, const DeviceOptions *options, Backend *backend, bool shared,
                               Error *error)
{
    bool forced = options->collectives == COLLECTIVES_NCCL;
    if (forced && !world->on_gpus)
        return FAIL_INPUT(error, "--collectives nccl needs a GPU for every rank; use auto");
    bool wanted = forced || (options->collectives == COLLECTIVES_AUTO && world->on_gpus && !shared);
    if (!world_min(world, wanted) || world->size == 1)
        return true;
    world->uses_nccl = world_all_ok(world, backend->communicator_library_load(backend, error), error);
    if (!world->uses_nccl && !forced)
        log_notice(log, "the GPUs will exchange data through host memory, which is slow: %s", error->message);
    return world->uses_nccl || !forced;
}

bool devices_open(World *world, Log *log, const DeviceOptions *options, Backend **backend, Error *error)
{
    Claim claim = {0};
    if (!world_all_ok(world, device_claim(world, log, options, &claim, error), error))
        return false;
    int earlier = 0;
    int sharers = sharers_count(world, &claim, &earlier);
    int launched = world->size;
    if (!world_shrink(world, options->share_gpu || !earlier))
        return true;
    if (world->size < launched)
        log_notice(log, "%d of the %d ranks will sleep, having no GPU of their own; --share-gpu puts them to work",
                   launched - world->size, launched);

    bool opened = claim.module ? gpu_open(world, options, &claim, backend, error)
                               : backend_open(options->kernels, threads_choose(options, world), backend, error);
    if (!world_all_ok(world, opened, error))
        return false;
    sharers = options->share_gpu ? sharers : 1;
    int64_t gpus = (int64_t)world_sum(world, claim.module != NULL);
    world->on_gpus = gpus == world->size;
    world->device_memory = world_min(world, claim.module ? (*backend)->memory_at_start / sharers : world->host_memory);
    if (gpus && !world->on_gpus)
        log_notice(log, "only %lld of the %d ranks have a GPU, and will wait for the others", (long long)gpus,
                   world->size);
    return collectives_choose(world, log, options, *backend, world_max(world, sharers) > 1, error);
}
